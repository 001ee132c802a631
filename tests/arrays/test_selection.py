"""Partitions, order statistics and the positions of a mask, at sizes that reach the routines."""

import numpy as np
import pytest
from arrays.against_numpy import agrees, assert_same, nan, noise, table

import irjit

LONG = noise(3, 301)
HOLED = np.where(noise(3, 301, seed=1) > [[9], [1], [-9]], nan, LONG)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u4", "i1", "c16"])
def test_partition_puts_the_kth_between_the_lesser_and_the_greater(dtype):
    x = abs(LONG * 30).astype(dtype)
    if x.dtype.kind == "f":
        x[1, ::7] = nan

    @irjit.jit
    def both(x, k):
        return np.partition(x, k), np.take_along_axis(x, np.argpartition(x.T, k, 0).T, 1)

    for k in (0, 150, 300, -2):
        for parted in both(x, np.int64(k)):
            sides = np.sort(parted[:, :k]), parted[:, [k]], np.sort(parted[:, k:][:, 1:])
            np.testing.assert_array_equal(np.hstack(sides), np.sort(x), strict=True)


@pytest.mark.parametrize("sizes", ["native", "open"])
@pytest.mark.parametrize("x", [HOLED, (LONG * 9).astype("i4")], ids=["nan", "ints"])
@table(
    lambda x: (np.median(x, 1), np.median(x[:, 1:], 1), np.nanmedian(x[1]), np.nanmedian(x[2])),
    lambda x: (np.quantile(x, 0.333, 1), np.quantile(x, [1.0], 1), np.nanquantile(x[1], 1.0)),
    lambda x: (np.percentile(x[0], 41.5, method="higher"), np.nanquantile(x[:2], 0.21)),
)
def test_order_statistic_of_long_rows(function, x, sizes):
    agrees(function, x, sizes=sizes)


def test_gradient_follows_the_partitioned_elements():
    x = LONG[0]
    slope = irjit.grad(lambda x: (np.partition(x, 100)[:100] ** 2).sum() + np.median(x))(x)
    assert_same(slope, 2 * x * (x < np.sort(x)[100]) + (x == np.median(x)))


def test_each_example_may_have_a_rank_of_its_own():
    ranks, shares = np.array([0, 7, -1]), np.array([0.1, 0.5, 1.0])
    each = irjit.vmap(lambda x, k, q: (np.partition(x, k)[k], np.quantile(x, q), np.median(x)))
    kth, quantiles = np.sort(LONG)[range(3), ranks], np.quantile(LONG, shares, 1).diagonal()
    assert_same(each(LONG, ranks, shares), (kth, quantiles, np.median(LONG, 1)))


def test_positions_of_a_mask_of_any_length_and_density():
    picked = irjit.jit(lambda x, mask, n: (np.flatnonzero(mask[:n]), x[:n][mask[:n]]))
    x = np.random.default_rng(0).random(1000)
    for density in (0, 0.01, 0.04, 0.5, 0.99, 1):
        mask = x < density
        for n in (0, 1, 7, 8, 9, 63, 64, 65, 128, 1000):
            assert_same(picked(x, mask, np.int64(n)), (np.flatnonzero(mask[:n]), x[:n][mask[:n]]))


def test_gradient_and_vmap_pass_through_a_mask():
    x, mask = LONG[0], LONG[1] > 0
    slope = irjit.grad(lambda x: x[mask & (x > 0)][1:].sum())(x)
    assert_same(slope, 1.0 * (np.cumsum(mask & (x > 0)) > 1) * (mask & (x > 0)))
    assert_same(irjit.vmap(lambda row, m: row[m][:5], (0, None))(LONG, mask), LONG[:, mask][:, :5])


@pytest.mark.parametrize("length", [0, 16, 17, 18, 33, 34, 100, 289, 300])
def test_search_in_a_table_of_any_length(length):
    knots = np.sort(np.append(np.arange(length) // 2 * 1.0, nan))[length % 2 :][:length]
    values = np.append(np.arange(-1, length, 0.5), nan)
    agrees(lambda t, v: (np.searchsorted(t, v), np.searchsorted(t, v, "right")), knots, values)


def test_gradient_and_vmap_pass_through_tiles_and_repeats():
    def spread(x):
        return np.tile(x, (2, 3)) * np.repeat(x, 3)

    assert_same(irjit.vmap(spread)(LONG), np.stack([spread(row) for row in LONG]))
    slope = irjit.grad(lambda x: spread(x).sum())(LONG[0])
    by_tile = np.repeat(LONG[0], 3).reshape(3, -1).sum(0)
    assert_same(slope, 2 * (by_tile + np.tile(LONG[0], 3).reshape(-1, 3).sum(1)))
