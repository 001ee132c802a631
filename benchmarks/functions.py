#!/usr/bin/env python3
"""Time each library function alone against NumPy or SciPy, and print the ratios, worst first."""

import argparse
import inspect
import math
import sys

import numpy as np
import run
import scipy.signal
import scipy.special as sp
from numpy.lib.stride_tricks import sliding_window_view

import irjit

SIDES = {"small": 16, "large": 700}  # of a matrix; a vector has as many elements

# The parameters name entries of `inputs`.
CALLS = {
    "exp": lambda x: np.exp(x),
    "log": lambda unit: np.log(unit),
    "sin": lambda x: np.sin(x),
    "tanh": lambda x: np.tanh(x),
    "arctan2": lambda x, y: np.arctan2(x, y),
    "power": lambda unit, y: unit**y,
    "clip": lambda x: np.clip(x, -1, 1),
    "round": lambda x: np.round(x, 2),
    "isclose": lambda x, y: np.isclose(x, y),
    "nan_to_num": lambda x: np.nan_to_num(x),
    "select": lambda x, y: np.select([x < -1, x > 1], [x, y]),
    "polyval": lambda taps, x: np.polyval(taps, x),
    "interp": lambda x, edges: np.interp(x, edges, edges),
    "erfc": lambda x: sp.erfc(x),
    "erfinv": lambda unit: sp.erfinv(unit),
    "logit": lambda unit: sp.logit(unit),
    "gammaln": lambda unit: sp.gammaln(unit),
    "digamma": lambda unit: sp.digamma(unit),
    "xlogy": lambda x, unit: sp.xlogy(x, unit),
    "logsumexp": lambda m: sp.logsumexp(m, 1),
    "softmax": lambda m: sp.softmax(m, 1),
    "sum": lambda x: x.sum(),
    "prod": lambda m: m.prod(0),
    "max": lambda x: x.max(),
    "argmax": lambda x: x.argmax(),
    "any": lambda rare: rare.any(),
    "std": lambda m: m.std(0),
    "ptp": lambda x: np.ptp(x),
    "average": lambda x, unit: np.average(x, weights=unit),
    "count_nonzero": lambda mask: np.count_nonzero(mask),
    "array_equal": lambda x, y: np.array_equal(x, y),
    "nanmean": lambda x: np.nanmean(x),
    "nanmax": lambda x: np.nanmax(x),
    "cumsum": lambda x: np.cumsum(x),
    "cumprod": lambda m: np.cumprod(m, 0),
    "reduceat": lambda x, starts: np.add.reduceat(x, starts),
    "diff": lambda x: np.diff(x),
    "gradient": lambda m: np.gradient(m),
    "trapezoid": lambda x, y: np.trapezoid(x, y),
    "cov": lambda m: np.cov(m),
    "sort": lambda x: np.sort(x),
    "sort, axis 0": lambda m: np.sort(m, 0),
    "argsort": lambda x: np.argsort(x),
    "lexsort": lambda x, labels: np.lexsort((x, labels)),
    "partition": lambda x: np.partition(x, 10)[10],
    "argpartition": lambda m: np.argpartition(m, 10)[:, 10],
    "median": lambda x: np.median(x),
    "median, rows": lambda m: np.median(m, 1),
    "quantile": lambda x: np.quantile(x, 0.9),
    "searchsorted": lambda edges, x: np.searchsorted(edges, x),
    "unique": lambda labels: np.unique(labels, return_counts=True),
    "isin, floats": lambda x, row: np.isin(x, row),
    "isin, ints": lambda labels, starts: np.isin(labels, starts),
    "bincount": lambda labels: np.bincount(labels),
    "histogram": lambda x: np.histogram(x, 50),
    "histogram, edges": lambda x, edges: np.histogram(x, edges),
    "nonzero": lambda mask: np.nonzero(mask),
    "nonzero, sparse": lambda rare: np.nonzero(rare),
    "x[mask]": lambda x, mask: x[mask],
    "x[mask], sparse": lambda x, rare: x[rare],
    "concatenate": lambda x, y: np.concatenate([x, y]),
    "stack": lambda x, y: np.stack([x, y], 1),
    "block": lambda m: np.block([[m, m], [m, m]]),
    "tile": lambda m: np.tile(m, (2, 2)),
    "repeat": lambda x: np.repeat(x, 3),
    "repeat, counts": lambda x, counts: np.repeat(x, counts),
    "roll": lambda m: np.roll(m, 3, 1),
    "flip": lambda m: np.flip(m).copy(),
    "pad": lambda m: np.pad(m, 2),
    "pad, reflect": lambda m: np.pad(m, 2, "reflect"),
    "transpose": lambda m: m.T.copy(),
    "meshgrid": lambda row: np.meshgrid(row, row),
    "sliding_window_view": lambda x: sliding_window_view(x, 5).max(1),
    "take": lambda x, labels: np.take(x, labels),
    "take_along_axis": lambda m, order: np.take_along_axis(m, order, 1),
    "eye": lambda row: np.eye(len(row)),
    "diag": lambda row: np.diag(row),
    "tril": lambda m: np.tril(m),
    "trace": lambda m: np.trace(m),
    "linspace": lambda x: np.linspace(x[0], x[1], len(x)),
    "tensordot": lambda m: np.tensordot(m, m, (0, 1)),
    "outer": lambda row: np.outer(row, row),
    "kron": lambda m: np.kron(m[:2, :2], m),
    "cross": lambda points: np.cross(points, points[::-1]),
    "einsum": lambda m, row: np.einsum("i,ij,j", row, m, row),
    "convolve": lambda x, taps: np.convolve(x, taps),
    "convolve2d": lambda m: scipy.signal.convolve2d(m, m[:3, :3]),
    "fft": lambda m: np.fft.fft(m),
    "rfft2": lambda m: np.fft.rfft2(m),
}


def inputs(side):
    rng, count = np.random.default_rng(0), side * side
    return {
        "x": rng.standard_normal(count),
        "y": rng.standard_normal(count),
        "unit": rng.random(count),
        "m": rng.standard_normal((side, side)),
        "row": rng.standard_normal(side),
        "taps": rng.standard_normal(9),
        "points": rng.standard_normal((count // 3, 3)),
        "edges": np.sort(rng.standard_normal(side // 4)),
        "labels": rng.integers(0, count // 4, count),
        "counts": rng.integers(0, 4, count),
        "starts": np.arange(0, count, side),
        "order": rng.integers(0, side, (side, side)),
        "mask": rng.random(count) < 0.5,
        "rare": rng.random(count) < 0.01,
    }


def measure(function, available):
    """The least seconds a call, of NumPy and of irjit, over turns that they take in alternation."""
    args = [available[name] for name in inspect.signature(function).parameters]
    compiled = irjit.jit(function)
    run.check(compiled(*args), function(*args))
    turns = [
        [run.seconds_per_call(f, args, None, batches=2, summary=min) for f in (function, compiled)]
        for _ in range(2)
    ]
    return np.min(turns, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names to run (default: all)")
    parser.add_argument("--sizes", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--worst", type=float, default=0, help="fail if a row is under this")
    options = parser.parse_args()
    names = [name for name in CALLS if any(part in name for part in options.names or [""])]
    if not names:
        parser.error("no function matches")
    rows = []
    for size in options.sizes:
        available = inputs(SIDES[size])
        for name in names:
            theirs, ours = measure(CALLS[name], available)
            rows.append((theirs / ours, f"{name}/{size}", theirs, ours))
    print(f"{'us per call':30}{'numpy':>11}{'irjit':>11}{'ratio':>9}")
    for ratio, label, theirs, ours in sorted(rows):
        print(f"{label:30}{theirs * 1e6:11.1f}{ours * 1e6:11.1f}{ratio:8.2f}x")
    mean = math.exp(np.mean([math.log(row[0]) for row in rows]))
    print(f"{len(rows)} rows: {mean:.2f}x (geometric mean)")
    sys.exit(bool(min(rows)[0] < options.worst))


if __name__ == "__main__":
    main()
