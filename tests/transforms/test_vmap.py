"""`vmap` gives what a Python loop over the examples gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import irjit

RNG = np.random.default_rng(0)
ROWS, W = RNG.standard_normal((20, 5)), RNG.standard_normal((5, 5))


def collatz_steps(x):
    n, steps = int(abs(x[0]) * 20) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def guarded_index(x):
    i = int(x[0] * 6)
    return x[i] if 0 <= i < 5 else -1.0


def varying_count(x):
    for i in range(np.argmax(x)):
        x = np.sin(x) + x[i]
    return x


def varying_write(x):
    y = np.zeros((5, 2))
    y[np.argmin(x)] = x[:2]
    return y


def filtering(x):
    state = np.eye(2)
    for _ in range(50):
        state = np.tanh(state @ x[:4].reshape(2, 2) + np.linalg.inv(state @ state.T + np.eye(2)))
    return state


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.tanh(W @ x) @ W,
        lambda x: np.sort(x)[np.argmax(x) :].sum(),
        lambda x: np.cumsum(x[x > 0]).sum(),
        lambda x: W[0],
        collatz_steps,
        guarded_index,
        varying_count,
        varying_write,
        filtering,
    ],
)
def test_matches_a_loop(f):
    assert_allclose(irjit.vmap(f)(ROWS), np.stack([f(x) for x in ROWS]), rtol=1e-7, strict=True)


def test_axes_follow_the_arguments_structure():
    def f(pair, scale):
        return {"outer": np.outer(pair["a"], pair["b"]), "scale": scale * 2}

    mapped = irjit.vmap(f, ({"a": -1, "b": None}, None), {"outer": 1, "scale": None})
    found = mapped({"a": ROWS.T, "b": W[0, :3]}, 1.5)
    assert_allclose(found["outer"], ROWS.T[:, :, None] * W[0, :3])
    assert found["scale"] == 3.0


def test_nested_maps():
    distances = irjit.vmap(irjit.vmap(lambda a, b: np.abs(a - b).sum(), (None, 0)), (0, None))
    assert_allclose(distances(ROWS, W), np.abs(ROWS[:, None] - W).sum(-1))


def test_any_number_of_examples():
    mapped = irjit.vmap(irjit.grad(lambda x: np.sin(x).sum()))
    for n in (3, 20, 1, 0):
        assert_allclose(mapped(ROWS[:n]), np.cos(ROWS[:n]), strict=True)


def test_effects_run_for_each_example(capsys):
    def f(x):
        print(x)
        return x

    irjit.vmap(f)(np.arange(3))
    assert capsys.readouterr().out == "0\n1\n2\n"


def test_the_first_failing_example_is_reported():
    with pytest.raises(IndexError, match="index 9 .* size 5"):
        irjit.vmap(lambda x, i: x[i])(ROWS[:4], np.array([0, 9, 1, 7]))


@pytest.mark.parametrize(
    ("mapped", "error", "message"),
    [
        (irjit.vmap(np.add), ValueError, "same length"),
        (irjit.vmap(np.add, None), ValueError, "at least one"),
        (irjit.vmap(np.add, (0, 0, 0)), ValueError, "in_axes"),
        (irjit.vmap(np.add, (2, None)), ValueError, "axis 2"),
        (irjit.vmap(np.add, (0, None), None), ValueError, "out_axes"),
        (irjit.vmap(lambda x, w: x[x > 0], (0, None)), irjit.TraceError, "shape"),
    ],
)
def test_bad_input(mapped, error, message):
    with pytest.raises(error, match=message):
        mapped(ROWS, W)
