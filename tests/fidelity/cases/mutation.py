"""In-place updates, views, overlap, and who owns a result."""

import numpy as np
from kit import *


@case(lambda: [(ramp(5), noise(5))])
def update_argument_in_place(weights, step):
    weights -= 0.1 * step


@case(lambda: [ramp(5)])
def rebinding_does_not_mutate(x):
    x = x + 1
    x *= 2
    return x


@case(lambda: [ramp(131)])
def overlapping_add(a):
    a[1:] += a[:-1]


@case(lambda: [ramp(131)])
def overlapping_copy(a):
    a[2:] = a[:-2]
    a[:] = a[::-1]


@case(lambda: [ramp(9, 9)])
def add_own_transpose(a):
    a += a.T


@case(lambda: [ramp(5, 3) + 1])
def subtract_own_row(points):
    points -= points[1]
    points /= points[:, :1] + 0.5


@case(lambda: [noise(12, 12)])
def stencil_reads_old_values(u):
    for _ in range(3):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@case(
    lambda: [
        (ramp(40), ramp(40)),
        (a := ramp(40), a),
        ((b := ramp(41))[1:], b[:-1]),
        (c := ramp(40), c[::-1]),
    ]
)
def arguments_alias_on_a_later_call(dst, src):
    dst += src
    return dst * src


@case(lambda: [((a := ramp(4, 3)), a[2:])])
def view_of_an_overlapping_argument(whole, tail):
    whole *= 10
    return tail[0]


@case(lambda: [ramp(6)])
def value_taken_before_a_write(x):
    doubled, first, snapshot, view = x * 2, x[1], x.copy(), x[:3]
    x[:] = -1
    return doubled, first, snapshot, view + 0


@case(lambda: [ramp(4, 6)])
def write_through_a_chain_of_views(x):
    corner = x.T[::2][1:, ::-1]
    corner[0] = -1
    corner *= 3
    return x.sum(axis=0)


@case(lambda: [ramp(3, 4)])
def swapping_rows_through_views(a):
    a[0], a[1] = a[1], a[0]
    a[[1, 2]] = a[[2, 1]]
    a[0, 0], a[0, 1] = a[0, 1], a[0, 0]


@case(lambda: [(np.zeros(4), i64(1, 1, 3, 1), f64(1, 2, 3, 4))])
def duplicate_indices(x, index, values):
    once, every = x.copy(), x.copy()
    once[index] += 1
    np.add.at(every, index, values)
    x[index] = values
    return once, every


@case(lambda: [ramp(3, 4), ramp(4, 3).T, ramp(3, 8)[:, ::2], ramp(3, 5)[:, :4]])
def reshape_is_a_view_only_sometimes(x):
    flat = x.reshape(-1)
    flat[0] = 99
    x.ravel()[1] = 77
    return flat


@case(
    lambda: [(i64(1, 2, 3), 2), (f32(1, 2, 3), np.float64(0.1)), (i64(1, 2, 3), 0.5)],
    raises=TypeError,
)
def in_place_keeps_the_dtype(x, factor):
    x *= factor
    return x


@case(lambda: [ramp(3), frozen(ramp(3))], raises=ValueError)
def writing_to_read_only_raises(x):
    x[0] = 5.0


@case(lambda: [(ramp(4), 1), (ramp(4), 7)], raises=IndexError)
def writes_before_an_error_stay(x, i):
    x[0] = -1.0
    x[i] = -2.0
    x[3] = -3.0


@case(lambda: [ramp(4)])
def equal_results_are_separate_arrays(x):
    return x + 1, x + 1, x * 1, x.copy(), x.astype(np.float64)


@script
def result_survives_the_next_call(t):
    def smooth(x):
        return 0.5 * (x[1:] + x[:-1])

    f = t.jit(smooth)
    return [f(noise(1000, seed=seed)) for seed in range(4)]


@script
def constant_result_is_fresh_each_time(t):
    def identity_and_origin():
        return np.eye(2), np.array([0.0, 0.0])

    f = t.jit(identity_and_origin)
    for _ in range(3):
        matrix, origin = f()
        matrix += 5
        origin += 1


@script
def returned_argument_and_view_stay_linked(t):
    def whole_and_tail(x):
        return x, x[2:]

    f = t.jit(whole_and_tail)
    inputs = [ramp(5), ramp(5)]
    for x in inputs:
        whole, tail = f(x)
        whole[0] = tail[0] = -1
    return inputs
