"""Prints the largest error seen in each math function, as the table in docs/numerics.md."""

import sys
from pathlib import Path

import mpmath
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from numerics import accuracy  # noqa: E402
from numerics.kernels import RUNNABLE, run  # noqa: E402

from irjit.ir import elementwise as ew  # noqa: E402

SAMPLES = 20_000  # for each interval
NAMES = {op: op.name for op in (ew.ERF, ew.ERFC, ew.ERFINV, ew.DIGAMMA, ew.TRIGAMMA)}
NAMES[ew.LGAMMA] = "gammaln"


def largest(op, function, *operands):
    exact = accuracy.exactly(function, *operands)
    return max(accuracy.ulp_errors(run(op, *operands, target=t), exact).max() for t in RUNNABLE)


def rows(dtype):
    for op, (function, bound, intervals) in accuracy.FUNCTIONS.items():
        count = SAMPLES // 10 if op in accuracy.SLOW_ORACLES else SAMPLES
        x = np.concatenate([accuracy.sample(interval, dtype, count) for interval in intervals])
        yield op, bound, largest(op, function, x)
    for op, function in ((ew.HYPOT, mpmath.hypot), (ew.ATAN2, mpmath.atan2)):
        yield op, 2, largest(op, function, *accuracy.sample_plane(dtype, SAMPLES))
    yield ew.POW, 4, largest(ew.POW, mpmath.power, *accuracy.sample_powers(dtype, SAMPLES))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for (op, bound, single), (_, _, double) in zip(rows("f4"), rows("f8")):
            name = NAMES.get(op, op.reference.__name__)
            print(f"| `{name}` | {bound} | {single:.2f} | {double:.2f} |", flush=True)
