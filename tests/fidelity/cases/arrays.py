"""Shapes, memory layouts, indexing, and the keyword arguments of reductions and ufuncs."""

import numpy as np
from kit import *


@case(lambda: [ramp(2, 3), np.zeros((0, 3)), np.zeros((3, 0))])
def empty_reductions(x):
    return x * 2, x.sum(), x.sum(axis=0), x.prod(), x.mean(), (x > 0).all()


@case(lambda: [ramp(4), ramp(0)], raises=ValueError)
def max_of_nothing_raises(x):
    return x.max()


@case(lambda: [np.array(2.5), np.array(3, np.int32)])
def zero_dimensional_input(x):
    return x + 1, x.sum(), x[()], x[...], x[None], np.where(x > 0, x, 0)


@case(lambda: [ramp(3, 4)])
def scalar_or_array_result(x):
    return x[1, 2], x[1, 2, ...], x[1:2, 2], x[0] @ x[1], np.squeeze(x[:1, :1])


@case(lambda: [ramp(4, 4), ramp(4, 4).T, ramp(8, 8)[::2, ::2], ramp(4, 4)[::-1, ::-1]])
def same_shape_other_strides(x):
    return x[0] * 2, x.sum(axis=1), np.argmax(x % 7), np.cumsum(x)


@case(lambda: [ramp(3, 4), np.asfortranarray(ramp(3, 4))])
def reshape_order(x):
    return x.reshape(2, 6) + 0, x.reshape((2, 6), order="F") + 0, x.flatten("K")


@case(lambda: [(noise(131)[::-1], noise(393, seed=1)[::-3])])
def negative_strides(a, b):
    return a * b, a[::-2] + 1, np.dot(a, b), np.diff(b)


@case(lambda: [ramp(5), frozen(ramp(5))])
def read_only_input(x):
    y = x * 2
    y[0] = -1
    return y


@case(lambda: [ramp(3, 4), np.broadcast_to(ramp(4), (3, 4)), np.broadcast_to(2.0, (3, 4))])
def broadcast_input(x):
    return x + 1, x.sum(axis=0), x @ x.T


@case(
    lambda: [
        noise(131),
        unaligned(noise(131)),
        noise(132)[1:],
        unaligned(np.asfortranarray(noise(9, 9))).T,
    ]
)
def unaligned_input(x):
    return x * x + 1, np.abs(x).sum(axis=0)


@case(lambda: [np.array([(1, 2.5), (2, -4.0), (3, 8.0)], "i1,f8")["f1"], ramp(3).astype(">f8")])
def columns_read_from_a_binary_file(x):
    return x * 2, x.sum()


@case(
    lambda: [(ramp(3, 1), ramp(4)), (ramp(3, 4), ramp(1)), (ramp(3, 4), ramp(3))], raises=ValueError
)
def broadcasting_and_its_mismatch(a, b):
    return a - b


@case(lambda: [(ramp(5), i) for i in (2, -1, -5, 5, -6)], raises=IndexError)
def scalar_index_out_of_range(x, i):
    return x[i]


@case(
    lambda: [(ramp(4, 2), i64(*rows)) for rows in ((0, -1, 2), (0, 4, 2), (0, 10**9, 2))],
    raises=IndexError,
)
def gather_out_of_range(table, rows):
    return table[rows].sum(axis=1)


@case(lambda: [(ramp(3, 3), 2), (ramp(3, 3), 3)], raises=IndexError)
def column_past_the_end_stays_inside_the_buffer(x, j):
    x[0, j] = -1.0


@case(lambda: [(ramp(4), i64(1)), (ramp(4), i64(9))], raises=IndexError)
def unused_value_still_raises(x, where):
    x[where]
    return x.sum()


@case(lambda: [(ramp(3, 4, 5), i64(2, 0), i32(-1, 1))])
def advanced_index_placement(x, i, j):
    return x[i, :, j], x[:, i, j], x[i[:, None], j], x[0, :, j], x[None, ..., j]


@case(lambda: [ramp(6)])
def slices_are_clamped(x):
    return x[2:100] + 0, x[-100:2] + 0, x[4:1] + 0, x[4:-100:-2] + 0


@case(lambda: [noise(3, 4, 5)])
def axis_and_keepdims(x):
    return (
        x.sum(axis=(0, 2)),
        x.max(axis=-2, keepdims=True),
        x.std(axis=1, ddof=1),
        x.argmin(axis=0),
    )


@case(
    lambda: [
        (f64(1, 2, 3), f64(2, 0, 4), np.full(3, -1.0)),
        (f64(1, 2, 3), f64(0, 3, 4), np.ones(3, np.float32)),
    ]
)
def ufunc_out_and_where(a, b, out):
    return np.divide(a, b, out=out, where=b != 0)


@case(lambda: [f64(1, nan, -2, 5), f64(nan, nan, nan, nan)])
def reduction_where_initial_and_dtype(x):
    known = ~np.isnan(x)
    return np.sum(x, where=known), np.max(x, where=known, initial=0), known.sum(dtype=np.int8)


@case(
    lambda: [
        (noise(*a), noise(*b, seed=1))
        for a, b in [
            ((3,), (3,)),
            ((2, 3), (3,)),
            ((3,), (5, 3, 2)),
            ((4, 1, 2, 3), (5, 3, 2)),
            ((2, 0), (0, 3)),
            ((2, 3), (2, 3)),
        ]
    ],
    raises=ValueError,
)
def matmul_shapes(a, b):
    return a @ b


@case(
    lambda: [
        (ramp(2, 3, dtype=int) + 2**30, ramp(3, 2, dtype=int) + 2**27),
        (ramp(2, 3) > 1, ramp(3, 2) > 2),
    ]
)
def matmul_of_integers_and_booleans(a, b):
    return a @ b


@case(lambda: [(ramp(2, 3, dtype=np.int32), ramp(2, 3, dtype=np.float32))])
def joining_promotes(a, b):
    return np.concatenate((a, b), axis=-1), np.stack((b, b), axis=1), np.roll(a, -4), np.pad(a, 1)


@case(lambda: [ramp(3, 4)])
def which_results_are_the_argument(x):
    return np.squeeze(x), x[np.array(1)], x[np.int64(1)]


@case(lambda: [i8(-128, 127, 0, 3), u8(0, 255, 7, 9)])
def percentile_of_small_integers(x):
    return np.percentile(x, [0, 30, 100])
