"""Shapes that depend on the data, on a loop counter, or on the call."""

import numpy as np
from kit import *


@case(lambda: [f64(1, -2, 3, -4), f64(1, 2, 3, 4), f64(-1, -2, -3, -4), f64(-1, -2, 3, nan)])
def select_by_mask(x):
    kept = x[x > 0]
    return kept, len(kept), kept.sum(), kept.mean()


@case(lambda: [f64(1, -2, 3, -4), f64(-1, -2, -3, 4), f64(1, 2, 3, 4)])
def assign_by_mask(x):
    low = x < 0
    x[low] = x[low] ** 2
    x[x > 10] = 10


@case(lambda: [(ramp(4), bools(1, 0, 1, 0)), (ramp(4), bools(1, 0, 1))], raises=IndexError)
def mask_of_the_wrong_length(x, mask):
    return x[mask]


@case(
    lambda: [
        (f64(1, 2, -1), f64(-1, 2, 3)),
        (f64(1, 2, 3), f64(-1, -2, 3)),
        (f64(1, 2, 3), f64(-1, 2, 3)),
    ],
    raises=ValueError,
)
def two_masks_must_broadcast(a, b):
    return a[a > 0] + b[b > 0]


@case(
    lambda: [(noise(8, 2), i64(0, 1, 0, 2, 1, 1, 2, 0)), (noise(8, 2), i64(0, 0, 0, 0, 0, 2, 0, 0))]
)
def mean_of_each_cluster(points, labels):
    return np.stack([points[labels == k].mean(axis=0) for k in range(3)])


@case(lambda: [noise(3, 4), noise(4, 3, seed=1).T, np.zeros((3, 4))])
def nonzero_positions(x):
    rows, columns = np.nonzero(x > 0)
    return rows + 0, columns + 0, x[rows, columns]


@case(lambda: [f64(0, 0, 5, 7), f64(0, 0, 0, 0)], raises=IndexError)
def first_match_may_not_exist(x):
    return np.where(x > 1)[0][0]


@case(lambda: [i64(3, 1, 3, 2, 1), i64(4, 4, 4, 4, 4), f64(nan, 1, nan, 2, 1)])
def unique_values(x):
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    return values, inverse, counts


@case(lambda: [i64(0, 2, 1), i64(5, 0, 3), i64(0, 0, 0)])
def lengths_come_from_values(counts):
    return np.repeat(np.arange(3), counts), np.bincount(counts), np.zeros(counts.sum())


@case(lambda: [(np.tril(spd(n)), noise(n)) for n in (6, 1, 20)])
def slice_grows_with_the_loop(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@case(lambda: [(ramp(6), k) for k in (2, 4, 0, -2, 9)])
def slice_bound_is_an_argument(x, k):
    return x[:k].sum(), x[-k:] * 2


@case(lambda: [noise(n) for n in (5, 1, 0, 2, 64, 65, 1000, 5)] + [noise(5, 2)])
def input_size_changes(x):
    return x / x.size, x[1:] - x[:-1], x[len(x) // 2 :].sum()


@case(lambda: [30, 2, 100])
def array_shrinks_in_a_loop(n):
    candidates, primes = np.arange(2, n), []
    while candidates.size:
        primes.append(candidates[0])
        candidates = candidates[candidates % candidates[0] != 0]
    return np.array(primes)


@case(lambda: [noise(12), noise(12, seed=1), np.zeros(12)])
def index_with_a_list_that_may_stay_empty(x):
    found = []
    for i in range(len(x)):
        if x[i] > 0:
            found.append(i)
    y = x.copy()
    y[found] = 0
    return x[found], y, np.delete(x, found), np.take(x, found)


@case(lambda: [noise(12, 3), -np.ones((12, 3))])
def rows_gathered_onto_none(x):
    kept = None
    for row in x:
        if row[0] > 0:
            kept = row[None] + 0 if kept is None else np.concatenate([kept, row[None]])
    return kept


@case(lambda: [noise(n, seed=n) for n in (40, 7, 300)])
def mean_of_each_run(x):
    means, run = [], []
    for value in x:
        if value > 0:
            run.append(value)
        elif run:
            means.append(np.mean(run))
            run = []
    return means, run


def sum_by_halves(x):
    half = len(x) // 2
    return x.sum() if half < 2 else sum_by_halves(x[:half]) + sum_by_halves(x[half:])


@case(lambda: [noise(n) for n in (6, 7, 33)])
def recursion_ends_on_a_size_that_changes(x):
    return sum_by_halves(x)
