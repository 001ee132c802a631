"""Calls that must have NumPy's outcome, by topic. Parameters name entries of `INPUTS`."""

import numpy as np
import scipy.signal
import scipy.special as sp
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from irjit import top_k

CREATION = [
    lambda v: np.fromfunction(lambda i, j: i * v[0] + j, (2, len(v))),
    lambda v: np.piecewise(v, [v < 0, v > 1], [lambda x: -x, 7, np.sqrt]),
    lambda cube: (
        np.apply_along_axis(lambda r: r[:2] * r.sum(), 1, cube),
        np.apply_along_axis(np.ptp, 0, cube),
    ),
    lambda v: (
        np.zeros(v.shape),
        np.ones((2, v.size), int),
        np.full((2, 7), v),
        np.full(3, v[0], "f4"),
    ),
    lambda grid: (
        np.zeros_like(grid),
        np.ones_like(grid, float),
        np.full_like(grid, 2.7, shape=(2,)),
    ),
    lambda v, k: (
        np.zeros(k),
        np.empty((k, 0)),
        np.array([v[0], 1, k]),
        np.array([v, v * 2], "f4"),
    ),
    lambda v, t: (
        np.array(t),
        np.array([[t, 1], [2, t]]),
        np.array(v, ndmin=3),
        np.asarray([k for k in v[:2]]),
    ),
    lambda m: (m.astype(int), m.astype(bool), np.float32(m), np.int8(m[0, 0]), m.copy("F")),
    lambda k, t: (
        np.arange(k),
        np.arange(-k, 9, 3),
        np.arange(9, k, -2),
        np.arange(k, 0),
        np.arange(k, dtype="f4"),
    ),
    lambda t: (np.arange(t, 4), np.arange(0, t, 0.1), np.arange(t, -1, -0.25, dtype="f4")),
    lambda t, k: (
        np.linspace(0, t, 5),
        np.linspace(t, 2, k + 3, endpoint=False),
        np.linspace(t, 9, 1),
        np.linspace(t, 9, 0),
    ),
    lambda v, w: (
        np.linspace(v, w, 4, axis=1),
        np.linspace(v[0], 9, 4, dtype=int),
        np.linspace(v[0], 2, 3, retstep=True),
    ),
    lambda t: (np.logspace(0, t, 4), np.logspace(t, 3, 3, base=2)),
    lambda v, short: (np.meshgrid(v, short), np.meshgrid(v, short, v, indexing="ij", sparse=True)),
    lambda v: (
        np.mgrid[0 : len(v), 1:3],
        np.ogrid[-1 : v[4] : 4j, 0:3],
        np.mgrid[0 : v[0] + 3 : 0.5],
        np.indices(v.shape * 2),
    ),
    lambda v, short: (np.r_[v, 0, short], np.c_[v, v], np.r_[1:3, v[0]]),
    lambda k: (np.eye(k), np.eye(3, k, -1, int), np.identity(k), np.tri(k + 1, 4, 1)),
]

VIEWS = [
    lambda m: (as_strided(m, (3, 4, 2, 3), m.strides * 2), as_strided(m[1], (5, 3), (24, -8))),
    lambda cube: (
        cube.T,
        cube.transpose(1, 0, 2),
        cube.swapaxes(0, -1),
        np.moveaxis(cube, (0, 1), (2, 0)),
        cube.mT,
        np.rollaxis(cube, 2, 1),
    ),
    lambda cube: (
        cube.reshape(-1),
        cube.reshape(2, -1, 3),
        cube.reshape((12, 6), order="F"),
        cube.T.reshape(-1, 3),
    ),
    lambda fortran: (
        fortran.ravel(),
        fortran.ravel("K"),
        fortran.flatten("F"),
        fortran.reshape(8, 3, order="A"),
    ),
    lambda strided: (
        strided.reshape(-1),
        strided.ravel("K"),
        strided.reshape(2, 2, 6),
        strided.T.copy(),
    ),
    lambda m: (
        np.squeeze(m[:1, None]),
        np.expand_dims(m, (0, -1)),
        m[None].squeeze(0),
        np.atleast_3d(m),
        np.atleast_2d(m[0, 0], m[0]),
    ),
    lambda cube: (
        np.flip(cube),
        np.flip(cube, (0, 2)),
        np.fliplr(cube),
        np.flipud(cube),
        np.rot90(cube, 3, (1, 2)),
    ),
    lambda m, s: (np.broadcast_to(m[0], (2, 6)), np.broadcast_arrays(m, m[:, :1], s)),
    lambda m, v: (
        sliding_window_view(m, (2, 3)),
        sliding_window_view(v, 3)[::2],
        sliding_window_view(m, 2, axis=0),
    ),
    lambda m: (m.size, m.ndim, m.nbytes, m.strides, np.shape(m), np.size(m, 1), m.view(np.int64)),
    lambda z, m: (
        z.real,
        z.imag,
        np.real(m),
        np.imag(m),
        z.conj(),
        z[0, 0].imag,
        np.iscomplexobj(z),
    ),
    lambda no_rows, point: (
        no_rows.reshape(3, 0),
        no_rows.T.ravel(),
        point.reshape(1, 1),
        point.T,
        point.ravel(),
    ),
    lambda m: (m.item(3), m.item(1, 2), m[0, :2].tolist(), m.flat[5], m.flat[2:9:3]),
]

INDEXING = [
    lambda m: (
        m[1],
        m[-1, 2],
        m[1:, ::-2],
        m[..., 0],
        m[None, :, None, 2],
        m[9:],
        m[:-9:-1],
        m[1, 2, ...],
    ),
    lambda m, k: (m[k], m[-k, k:], m[:k, -k:], m[k - 5 : k], m[::k], m[k:0:-1], m[k, k]),
    lambda v, ints: (v[ints], v[ints[:, None] // 2], v[[0, -1]], v[ints.astype("i1")], v[[]]),
    lambda cube, labels: (
        cube[:, labels],
        cube[1, :, labels],
        cube[..., labels, labels],
        cube[labels % 3, None, labels],
    ),
    lambda m, mask: (
        m[mask],
        m[mask[:, 0]],
        m[:, mask[0]],
        m[mask[:, 1], 2],
        m[True],
        m[mask[0, 0]],
    ),
    lambda cube, mask: (cube[:, mask], cube[1, mask], cube[mask[0, :3], :, 1]),
    lambda m, labels: (
        np.take(m, labels),
        m.take(labels, 1),
        np.take(m, labels * 3 - 4, 0, mode="wrap"),
        np.take(m, labels * 3 - 4, 1, mode="clip"),
        m.take(5),
    ),
    lambda m: (
        np.take_along_axis(m, np.argsort(m), 1),
        np.take_along_axis(m, m.argmax(0, keepdims=True), 0),
    ),
    lambda m, mask: (
        np.nonzero(mask),
        np.where(m > 9),
        np.argwhere(m > 0),
        np.flatnonzero(m > 0),
        np.extract(mask, m),
        np.compress(mask[0], m, 1),
    ),
    lambda m, mask, pixels: (
        np.where(mask, m, 0),
        np.where(m[0], 1, 2.5),
        np.where(pixels > 7, pixels, 3),
        np.where(mask[0, 0], 1, 2),
    ),
    lambda v, labels: (
        np.select([v > 1, v < 0], [v, labels], -7),
        np.choose(labels, [v, 1, -v, 2]),
    ),
    lambda m, labels: (
        np.unravel_index(labels * 5, m.shape),
        np.ravel_multi_index((labels, labels), m.shape),
        m[np.ix_(labels, labels)],
    ),
    lambda m: (
        np.tril(m),
        np.triu(m, 2),
        np.diag(m, 1),
        np.diag(m[0]),
        np.diag(m[0], -2),
        m.diagonal(-9),
        np.diagflat(m[:2, :2]),
    ),
    lambda cube, square: (
        np.diagonal(cube, 1, 2, 0),
        np.trace(cube, axis1=1, axis2=2),
        square.trace(),
        square[np.triu_indices(4, 1)],
        square[np.diag_indices_from(square)],
    ),
    lambda short: (np.vander(short), np.vander(short, 2, True)),
]

JOINING = [
    lambda m, grid: (
        np.concatenate([m, grid]),
        np.concatenate((m, m[:, :2]), -1),
        np.concatenate([m, 1], None),
        np.concatenate([grid, grid], dtype="f8"),
    ),
    lambda cube, no_rows, m: (
        np.concatenate(cube, 1),
        np.stack(cube, -1),
        np.vstack(cube),
        np.hstack(m),
        np.concatenate([no_rows, m]),
    ),
    lambda v, w: (
        np.stack([v, w], 1),
        np.vstack([v, w]),
        np.hstack([v, 1.0]),
        np.dstack([v, w]),
        np.column_stack([v, w]),
        np.append(v, 2),
    ),
    lambda m, square: (np.block([[m, square], [square, m]]), np.block([m[0], 1])),
    lambda m: (
        np.split(m, 2),
        np.split(m, [1, 9], 1),
        np.array_split(m, 4, 1),
        np.hsplit(m, 3),
        np.vsplit(m, [1]),
        np.unstack(m[:2]),
    ),
    lambda m, k: (
        np.tile(m, 2),
        np.tile(m[0], (k, 1, 2)),
        np.repeat(m, 2),
        m.repeat(k, 1),
        np.resize(m, (5, 5)),
    ),
    lambda v, labels, m: (
        np.repeat(v, labels),
        np.repeat(m, labels[:4], 0),
        np.repeat(v, labels * 0),
    ),
    lambda m, k, empty: (
        np.roll(m, 1),
        np.roll(m, -1, 0),
        np.roll(m, (k, 9), (0, 1)),
        np.roll(m, -k * 5, 1),
        np.roll(empty, 2),
    ),
    lambda m, k: (
        np.delete(m, k, 1),
        np.delete(m, [0, -1], 0),
        np.delete(m, slice(1, 9, 2)),
        np.insert(m, k, 9, 0),
        np.insert(m, -1, m[:, 0], 1),
    ),
    lambda m, k: (
        np.pad(m, 1),
        np.pad(m, ((0, k), (1, 0)), constant_values=(1, 2)),
        np.pad(m[0], (2, 1), constant_values=m[0, 0]),
    ),
    lambda m: [np.pad(m, (2, 1), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    lambda short: [
        np.pad(short, (9, 4), mode) for mode in ("edge", "wrap", "reflect", "symmetric")
    ],
    lambda m: [
        np.pad(m, (2, 1), mode) for mode in ("maximum", "minimum", "mean", "median", "linear_ramp")
    ],
    lambda grid: (
        np.pad(grid, 1, "mean", stat_length=2),
        np.pad(grid[0], 3, "linear_ramp", end_values=(5, -4)),
    ),
]

POINTWISE = [
    lambda odd, pixels: (
        np.clip(odd, -1, 1),
        odd.clip(max=0),
        np.clip(pixels, -5, 300),
        np.clip(pixels, 1.5, odd),
    ),
    lambda m, grid, z: (
        np.round(m, 2),
        np.round(m * 99, -1),
        np.round(grid * 7, -1),
        grid.round(),
        z.round(1),
        np.fix(m),
    ),
    lambda odd, z: (
        np.nan_to_num(odd),
        np.nan_to_num(odd, nan=1, posinf=2),
        np.isposinf(odd),
        np.isneginf(odd),
        np.angle(z),
        np.angle(odd, True),
    ),
    lambda odd, v: (
        np.isclose(odd, odd),
        np.isclose(odd, odd, equal_nan=True),
        np.isclose(v, 0.1, atol=0.1),
        np.allclose(v, v + 1e-9),
    ),
    lambda v, odd, short: (
        np.array_equal(v, v),
        np.array_equal(odd, odd),
        np.array_equal(odd, odd, True),
        np.array_equal(v, short),
        np.array_equal(v[v > 0], short),
    ),
    lambda short, m, ints: (
        np.polyval(short, m),
        np.polyval([1, 2], ints),
        np.polynomial.polynomial.polyval(m, short),
        np.sinc(ints / 2),
    ),
    lambda long, rising, v, odd: (
        np.interp(long * 3, rising, v),
        np.interp(odd, rising, v, -9, 9),
        np.interp(rising, rising, odd),
        np.interp(v[0], rising, v, period=2),
    ),
    lambda v, long: np.interp(v, np.sort(long), long),
    lambda m, single: (
        sp.erf(m),
        sp.erfc(single),
        sp.erfinv(m / 3),
        sp.gammaln(m),
        sp.digamma(m),
        sp.ndtr(m * 5),
        sp.log_ndtr(m * 30),
    ),
    lambda odd, single, ints: (
        sp.expit(odd),
        sp.expit(single),
        sp.log_expit(odd * 999),
        sp.logit(abs(single)),
        sp.xlogy(ints, abs(odd)),
        sp.xlog1py(ints, odd),
        sp.entr(odd),
    ),
    lambda m, ints: (
        sp.logsumexp(m * 999),
        sp.logsumexp(m, 0, keepdims=True),
        sp.logsumexp(ints),
        sp.logsumexp(m, 1, m[0], return_sign=True),
        sp.logsumexp(m - np.inf, 1),
    ),
    lambda m, single: (sp.softmax(m * 999, 1), sp.softmax(single), sp.log_softmax(m * 999, 0)),
]

REDUCTIONS = [
    lambda cube: (
        cube.sum(),
        cube.prod(1),
        cube.max((0, 2)),
        cube.min(-1, keepdims=True),
        cube.sum(()),
        cube.T.sum(1),
    ),
    lambda pixels, flags, half: (
        pixels.sum(),
        pixels.prod(dtype="u1"),
        flags.sum(),
        flags.max(),
        half.sum(0),
        half.mean(),
        flags.mean(),
    ),
    lambda m, mask: (
        m.sum(1, where=mask),
        m.max(0, where=mask, initial=-1),
        m.sum(initial=2),
        m.mean(1, where=mask),
        m.var(where=mask),
        mask.all(where=m > 1),
    ),
    lambda holes: (
        holes.max(1),
        holes.argmax(),
        holes.argmin(0, keepdims=True),
        holes.any(0),
        np.count_nonzero(holes > 0),
        np.count_nonzero(holes, 1),
        np.ptp(holes, 1),
    ),
    lambda no_rows, point: (
        no_rows.sum(0),
        no_rows.prod(),
        no_rows.mean(0),
        no_rows.max(1),
        no_rows.var(),
        no_rows.cumsum(0),
        point.sum(),
        point.argmax(),
        point.cumsum(),
    ),
    lambda z, grid, single: (
        z.mean(0),
        z.var(1),
        grid.std(ddof=1),
        single.var(0, keepdims=True),
        single.std(dtype="f8"),
        grid.var(0, ddof=9),
    ),
    lambda holes: (
        np.nansum(holes, 1),
        np.nanprod(holes),
        np.nanmax(holes, 1),
        np.nanmin(holes),
        np.nanmean(holes, 1),
        np.nanvar(holes, 1),
        np.nanstd(holes, 0, ddof=2),
    ),
    lambda holes, ints: (
        np.nanargmax(holes, 0),
        np.nanargmin(holes),
        np.nancumsum(holes, 1),
        np.nancumprod(holes),
        np.nanmax(ints),
        np.nanmean(ints),
    ),
    lambda m, m2, grid: (
        np.average(m),
        np.average(m, 1, m2[0]),
        np.average(grid, 0, m2, True),
        np.average(m, 0, returned=True, keepdims=True),
    ),
    lambda m, v, w, z: (
        np.cov(m),
        np.cov(m, rowvar=False, bias=True),
        np.cov(v, w),
        np.cov(v),
        np.cov(z),
        np.corrcoef(m),
        np.corrcoef(v, w),
    ),
    lambda fortran, pixels: (
        fortran.cumsum(),
        fortran.cumprod(0),
        pixels.cumsum(),
        np.maximum.accumulate(fortran, 1),
        np.logical_or.accumulate(pixels),
        np.cumulative_sum(pixels, include_initial=True),
    ),
    lambda m, ints: (
        np.add.reduce(m),
        np.logaddexp.reduce(m, 1),
        np.bitwise_xor.reduce(ints),
        np.logical_xor.reduce(ints),
        np.subtract.outer(m, ints),
    ),
    lambda m, labels, pixels: (
        np.add.reduceat(m, labels, 1),
        np.maximum.reduceat(m, [0, 2]),
        np.add.reduceat(pixels, labels),
    ),
    lambda m, mask: (
        m[mask].sum(),
        m[mask].max(),
        (m[mask] * 2 - 1).mean(),
        m[mask].std(),
        m[mask[:, 0]].mean(0),
        m[mask].argmax(),
        m[m > 9].sum(keepdims=True),
    ),
]

ORDER = [
    lambda v, w, rising: (
        np.histogram2d(v, w, 3),
        np.histogram2d(v, w, [rising, 2], [None, (-1, 1)], True, w),
    ),
    lambda holes, grid, mask: (top_k(holes, 2), top_k(grid, 5, axis=1), top_k(mask, 3, axis=0)),
    lambda holes, odd: (
        np.sort(holes),
        np.sort(holes, 0),
        np.sort(odd, None, "stable"),
        np.argsort(odd, stable=True),
        holes.argsort(0, "stable"),
    ),
    lambda labels, ints, grid: (
        np.lexsort((ints, labels)),
        np.lexsort(grid),
        np.partition(ints, 3)[3],
        ints[np.argpartition(ints, -2)[-2]],
    ),
    lambda m, holes, ints, empty: (
        np.median(m),
        np.median(m, 0, keepdims=True),
        np.median(holes, 1),
        np.median(ints),
        np.nanmedian(holes, 1),
        np.median(empty),
    ),
    lambda cube, single, t: (
        np.quantile(cube, t),
        np.quantile(cube, [0, 0.3, 1], (0, 2)),
        np.percentile(single, 30, 1),
        np.percentile(single, [5, 95], 0, keepdims=True),
    ),
    lambda holes, ints: (
        np.quantile(holes, 0.4, 1),
        np.nanquantile(holes, [0.1, 0.5], 1),
        np.nanpercentile(holes, 70),
        np.quantile(ints, 0.3),
    ),
    lambda ints: [
        np.quantile(ints, [0.1, 0.25, 0.8], method=name)
        for name in (
            "lower",
            "higher",
            "nearest",
            "midpoint",
            "hazen",
            "weibull",
            "inverted_cdf",
            "median_unbiased",
        )
    ],
    lambda odd, long, m, empty: (
        np.searchsorted(np.sort(odd), odd),
        np.sort(odd).searchsorted(odd, "right"),
        np.searchsorted(np.sort(long), m),
        np.searchsorted(long, long, "right", np.argsort(long)),
        np.searchsorted(empty, 1),
    ),
    lambda rising, long: (
        np.digitize(long, rising),
        np.digitize(rising, rising[::-1], True),
        np.digitize(long[0], rising),
    ),
    lambda grid, odd, empty: (
        np.unique(grid, True, True, True),
        np.unique(odd, return_counts=True),
        np.unique(odd, equal_nan=False),
        np.unique(empty, return_counts=True),
    ),
    lambda mask, labels: (
        np.unique(mask[:2], True, True, True, axis=1),
        tuple(np.unique_counts(labels)),
        tuple(np.unique_all(labels)),
    ),
    lambda grid, ints, long, empty: (
        np.isin(grid, ints),
        np.isin(ints, [0, 3], invert=True),
        np.isin(ints, np.round(long)),
        np.isin(ints, empty),
    ),
    lambda labels, ints: (
        np.union1d(labels, ints),
        np.intersect1d(labels, ints),
        np.setdiff1d(ints, labels),
    ),
    lambda labels, v, pixels: (
        np.bincount(labels),
        np.bincount(labels, v, 9),
        np.bincount(pixels, minlength=256),
        np.bincount(labels[:0]),
    ),
    lambda long, rising, single, empty: (
        np.histogram(long),
        np.histogram(long, 4, (-1, 1), True),
        np.histogram(long, rising, weights=long),
        np.histogram(single, 3),
        np.histogram(empty, 2),
    ),
    lambda ints, odd, pixels: (
        np.histogram(ints, 7),
        np.histogram(odd, 2, (0, 0.5)),
        np.histogram(ints * 0, 3),
        np.histogram(pixels, 5),
    ),
]

PRODUCTS = [
    lambda m, single: (np.unwrap(m * 9), np.unwrap(single, axis=0, period=1), np.dot(single, 2.0)),
    lambda cube, long: cube.reshape(6, 2, 6) @ np.outer(long[:6], long),
    lambda m, tall, cube, even: (
        m @ tall,
        cube @ tall,
        m @ even,
        even @ tall,
        even @ even,
        cube @ cube.mT,
        np.matmul(m[:, None, None], cube.mT),
    ),
    lambda grid, mask, half, z, no_rows: (
        grid @ grid.T,
        mask @ mask.T,
        half @ half.T,
        z @ grid.T,
        no_rows.T @ no_rows,
    ),
    lambda cube, m, even, t: (
        np.dot(cube, even),
        m.dot(cube.mT),
        np.dot(t, m),
        np.inner(cube, m),
        np.inner(even, even),
        np.outer(m, even),
    ),
    lambda z, m: (
        np.vdot(z, z),
        np.vdot(m, z.T),
        np.vecdot(z, m),
        np.vecdot(m, m, axis=0),
        np.matvec(m, m),
        np.vecmat(z[:, 0], m),
    ),
    lambda cube, m: (
        np.tensordot(cube, m),
        np.tensordot(cube, m, ([2], [1])),
        np.tensordot(m, m, 0),
        np.tensordot(m, m),
        np.tensordot(cube, cube, (0, 0)),
    ),
    lambda square, cube: (
        np.einsum("ii", square),
        np.einsum("ii->i", square),
        np.einsum("ji", square),
        np.einsum("ijk->kj", cube),
        np.einsum("...k->...", cube),
    ),
    lambda cube, m, tall: (
        np.einsum("bij,jk->bki", cube, tall),
        np.einsum("bij,ij->b", cube, m),
        np.einsum("...j,...j", cube, m[:1]),
        np.einsum("bij,bkj->bik", cube, cube),
    ),
    lambda m, tall, square, pixels: (
        np.einsum("ai,ij,jk,lk", square, m, tall, tall, optimize=True),
        np.einsum(m, [0, 1], tall, [1, 2], [2, 0]),
        np.einsum("i,i", pixels, pixels),
    ),
    lambda m, short, tall: (
        np.kron(m, short),
        np.kron(tall, m),
        np.cross(tall, short),
        np.cross(tall.T, tall.T[::-1], axis=0),
    ),
    lambda m, flags, v: (
        np.diff(m),
        np.diff(m, 2, 0),
        np.diff(flags),
        np.diff(v, prepend=0, append=v[:2]),
        np.ediff1d(m),
        np.diff(v, 9),
    ),
    lambda m, ints, rising: (
        np.gradient(m),
        np.gradient(m, 0.5, axis=1, edge_order=2),
        np.gradient(ints, rising),
        np.gradient(ints, rising, edge_order=2),
    ),
    lambda m, v, rising: (
        np.trapezoid(m),
        np.trapezoid(m, dx=0.1, axis=0),
        np.trapezoid(v, rising),
        np.trapezoid(m, m[:, 0], axis=0),
    ),
    lambda v, even, ints: [
        f(a, b, mode)
        for f in (np.convolve, np.correlate)
        for a, b in ((v, even), (even, ints))
        for mode in ("full", "same", "valid")
    ],
    lambda z, odd, v: (np.correlate(z[0], z[1, :2], "full"), np.convolve(v, odd[2:5])),
    lambda m, grid: [
        f(m, grid[:2, :3], mode)
        for f in (scipy.signal.convolve2d, scipy.signal.correlate2d)
        for mode in ("full", "same", "valid")
    ],
    lambda m, z: (
        scipy.signal.convolve2d(m, m[:3, :2], "same", "wrap"),
        scipy.signal.correlate2d(m, z[:3, :3], "full", "symm"),
        scipy.signal.convolve2d(m, m[:2], fillvalue=2),
    ),
]

ERRORS = [
    lambda v, short: v + short,
    lambda m, k: m[k * 2],
    lambda m, ints: m[0, ints * 2],
    lambda m, flags: m[flags],
    lambda m: m[0, 0, 0],
    lambda m, t: m[t],
    lambda m: m.reshape(5, -1),
    lambda m: m.sum(2),
    lambda m: m @ m,
    lambda m: m[m > 9].max(),
    lambda empty: empty.argmin(),
    lambda flags: -flags,
    lambda pixels: pixels + 256,
    lambda ints: ints**ints,
    lambda v: bool(v),
    lambda k: np.zeros(-k),
    lambda v, short: np.stack([v, short]),
    lambda ints: np.bincount(ints),
    lambda holes: np.nanargmax(holes, 1),
    lambda v, t: np.quantile(v, t * 2),
    lambda v: np.split(v, 2),
    lambda v: np.sum(v, colour=1),
]

TOPICS = [CREATION, VIEWS, INDEXING, JOINING, POINTWISE, REDUCTIONS, ORDER, PRODUCTS]
