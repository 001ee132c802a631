import numpy as np
import pytest
from arrays.against_numpy import agrees, both_sizes, fails, noise, succeeds, table, with_open_sizes
from hypothesis import given, settings, strategies as st
from reference import reference_jit

from irjit.ir import ops


def put(x, key, value):
    x[key] = value
    return x


@both_sizes
@table(
    lambda m, even: (
        put(m, 1, even),
        put(m, (..., -1), 3),
        put(m, np.s_[::2, 1:3], m[None, :2, :2]),
    ),
    lambda m, labels, v: (put(m, (labels, labels), v), put(m.T[1:], labels, m[:, 0])),
    lambda cube, labels: put(cube, np.s_[1, :, labels], cube[0, :, 0]),
    lambda m, mask: (
        put(m, mask, 0),
        put(m, mask[:, 0], m[1]),
        put(m, np.s_[:, mask[0]], m[:, :1]),
    ),
    lambda m, m2, mask: (put(m, mask, np.exp(m2[mask]) + 1), put(m, ~mask, m2[~mask][::-1])),
    lambda grid, m, s: (put(grid, 0, m[0] * 9), put(grid, (1, 1), s), put(grid, 2, [1] * 6)),
    lambda z, m: (put(z.real, 0, m[1]), put(z[1:].imag, ..., 2), put(m.view(np.int64), 0, 1)),
    lambda m: (
        put(m.reshape(-1), 7, 1),
        put(m.reshape(3, 8), np.s_[1:, ::3], 2),
        put(m.T.ravel(), 0, 3),
    ),
    lambda cube, labels: put(cube[:, :2].reshape(3, -1), np.s_[:, labels], 5),
    lambda m, labels, v: (
        np.put(m, labels * 7, v),
        m.put([1, 2, 3], [8, 9]),
        put(m.T.flat, np.s_[::5], 4) and None,
    ),
    lambda m, m2, mask: (
        np.putmask(m, mask, m2),
        np.place(m2, mask, [1, 2]),
        np.copyto(m, m2[0], where=~mask),
    ),
    lambda m, square: (
        np.fill_diagonal(m, 1),
        np.fill_diagonal(square, m[:, 0]),
        m[1].fill(2),
        square.sort(0),
    ),
    lambda m: np.put_along_axis(m, m.argmax(1, keepdims=True), 0, 1),
    lambda square: put(np.einsum("ii->i", square), ..., 0),
)
def test_write_reaches_the_argument(function, sizes):
    succeeds(function, sizes)


@table(
    lambda m, short: put(m, 0, short),
    lambda m, short: put(m, (0, 0), short),
    lambda m, mask, short: put(m, mask, short),
    lambda m, labels: put(m, labels + 1, 0),
    lambda grid, odd: put(grid, (0, 0), odd[0]),
    lambda pixels, t: put(pixels, 0, t * 999),
    lambda m: put(m.diagonal(), 0, 1),
)
def test_bad_write_raises_and_changes_nothing(function):
    ours, numpys = fails(function, "fixed")
    assert ours[:12] == numpys[:12] or "boolean" in numpys


bounds = st.none() | st.integers(-6, 6)
slices = st.builds(slice, bounds, bounds, st.sampled_from([None, 2, -1, -3]))
arrays = st.sampled_from([[0, -1], [[1], [0]], [True, False, True], [2], True])
keys = st.lists(slices | st.integers(-3, 3) | st.sampled_from([None, ...]) | arrays, max_size=4)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(keys.map(tuple), st.sampled_from(["fixed", "open"]))
def test_any_key_reads_and_writes_as_in_numpy(key, sizes):
    def double(x):
        x[key] = x[key] * 2 + 1
        return x[key]

    try:
        double(np.zeros((3, 4, 3)))
    except IndexError:
        sizes = "fixed"
    agrees(double, noise(3, 4, 3), sizes=sizes)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.permutations(range(3)), slices, st.sampled_from([(-1,), (2, -1), (-1, 2), (2, -1, 2)]))
def test_a_reshape_is_a_view_exactly_when_numpys_is(axes, part, shape):
    def write_to_reshaped(x):
        x[:, part].transpose(axes).reshape(shape)[...] = 0

    agrees(write_to_reshaped, noise(2, 4, 6))


def test_slice_with_run_time_bounds_and_step():
    def take(x, start, stop, step):
        return x[start:stop:step] + 0

    jitted, x = reference_jit(take), noise(5)
    for start in np.arange(-7, 8, 2):
        for stop in np.arange(-6, 7, 3):
            for step in np.array([-2, -1, 1, 3]):
                np.testing.assert_array_equal(jitted(x, start, stop, step), x[start:stop:step])
    assert len(jitted.versions) == 1


def scale_the_large(x):
    x[x > 1] *= np.exp(x[x > 1])


@pytest.mark.parametrize(
    "function", [scale_the_large, lambda x: (x[x > 0] ** 2).mean(), lambda x: x[x[:, 0] > 0].std(0)]
)
def test_masks_that_need_no_gather_have_none(function):
    jitted = reference_jit(function)
    jitted(noise(5, 3))
    ((graph, _),) = jitted.versions
    live = {*graph.results, *(node for node in graph.nodes if node.effect)}
    for node in reversed(graph.nodes):
        live.update(node.inputs if node in live else ())
    assert not {node.op for node in live} & {ops.GATHER, ops.SCATTER}


def test_stencil_slices_of_any_size_need_no_check():
    def stencil(u):
        return u[2:] - 2 * u[1:-1] + u[:-2] + u[1:][:-1] + u[::-1][2:]

    ((graph, _),) = with_open_sizes(stencil, [noise(5)]).versions
    assert not [node for node in graph.nodes if node.op is ops.CHECK]
    for n in range(5):
        np.testing.assert_array_equal(graph(n, noise(n))[0], stencil(noise(n)))


def test_slices_with_the_same_run_time_bounds_need_no_check():
    def product(a, b, ends):
        return a[ends[0] : ends[1]] * b[ends[0] : ends[1]]

    jitted, a = reference_jit(product), noise(6)
    for ends in np.array([[1, 4], [-2, 9], [5, 2], [-(2**63), 2**63 - 1]]):
        np.testing.assert_array_equal(jitted(a, -a, ends), product(a, -a, ends))
    ((graph, _),) = jitted.versions
    assert not [node for node in graph.nodes if node.op is ops.CHECK]
