"""Derivatives through loops and branches as users write them, and what their tapes hold."""

import math
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose

import irjit
from irjit.ir import ops

RNG = np.random.default_rng(0)


def recurrence(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = np.sin(y[i - 1]) * x[i] + x[i - 1]
    return y.sum()


def short_inner_loop(x):
    y = x.copy()
    for i in range(40, len(x)):
        total = 0.0
        for k in range(1, 40):
            total += y[i - k] * x[k]
        y[i] = np.tanh(total)
    return y.sum()


def conditional_write(x):
    y = x.copy()
    for i in range(1, len(x)):
        if x[i] > 0:
            y[i] = np.cos(y[i - 1] * y[i])
    return y.sum()


def through_a_flat_view(x):
    y = x.reshape(2, -1).copy()
    flat = y.reshape(-1)
    for i in range(1, len(flat)):
        flat[i] = np.sin(flat[i - 1] * flat[i])
    return y.sum()


def triangular(x):
    y = x.copy()
    for i in range(len(x)):
        y[i] += np.tanh(y[:i] * x[i]).sum() / len(x)
    return y.sum()


def until_small(x):
    while np.abs(x).max() > 0.1:
        x = 0.7 * np.sin(x)
    return (x**2).sum()


def with_break(x):
    total = 0.0
    for value in x:
        if total > 3:
            break
        total += np.exp(value - total)
    return total


def appending(x):
    states = [x[:2]]
    for value in x:
        states.append(np.tanh(states[-1][::-1] * value + 1))
    return np.stack(states).sum()


ONE_ELEMENT_A_STEP = [recurrence, short_inner_loop, conditional_write, through_a_flat_view]


@pytest.mark.parametrize("f", [*ONE_ELEMENT_A_STEP, triangular, until_small, with_break, appending])
def test_matches_finite_differences(f):
    x, direction = RNG.standard_normal((2, 100))
    expected = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
    assert_allclose(irjit.grad(f)(x) @ direction, expected, rtol=1e-5)


def largest_array(function, *args):
    nodes = function.trace(*args).graph.walk()
    shapes = [node.shape for node in nodes if node.op is ops.EMPTY]
    return max(math.prod(shape) for shape in shapes)


@pytest.mark.parametrize("f", ONE_ELEMENT_A_STEP)
def test_tapes_grow_linearly(f):
    assert largest_array(irjit.grad(f), np.zeros(20_000)) <= 40 * 20_000


def test_checkpoints_keep_one_state_for_each_block():
    def block(u):
        for _ in range(100):
            u = u + 0.1 * np.sin(np.roll(u, 1) - u)
        return u

    def simulate(u, advance):
        for _ in range(100):
            u = advance(u)
        return (u**2).sum()

    u = RNG.standard_normal(32)
    plain = irjit.grad(lambda u: simulate(u, block))
    frugal = irjit.grad(lambda u: simulate(u, irjit.checkpoint(block)))
    assert largest_array(frugal, u) * 100 <= largest_array(plain, u)
    assert_allclose(frugal(u), plain(u), rtol=1e-9)


def test_weight_gradients_leave_the_reverse_loop():
    def loss(w, xs):
        def step(h, x):
            h = np.tanh(w @ h + x)
            return h, h

        return (irjit.scan(step, np.zeros(32), xs)[1] ** 2).sum()

    w, xs = RNG.standard_normal((32, 32)) / 6, RNG.standard_normal((50, 32))
    loops = [x for x in irjit.grad(loss).trace(w, xs).optimized.nodes if x.op is ops.LOOP]
    assert all(carry.shape != w.shape for loop in loops for carry in loop.results)
    irjit.check_grads(loss, (w, xs), order=1)


def test_no_trips():
    def f(x, n):
        for _ in range(n):
            x = np.sin(x)
        return x.sum()

    gradient = irjit.grad(f)
    for n in (50, 60, 0, -3):
        found = gradient(np.zeros(2), n)
        assert_allclose(found, np.ones(2))


def test_an_index_error_is_short_and_names_the_line():
    def f(x, picks):
        total = 0.0
        for i in range(len(picks)):
            total += x[picks[i]] ** 2
        return total

    with pytest.raises(IndexError, match="index 7 .* size 3") as raised:
        irjit.grad(f)(np.ones(3), np.array([0, 1] * 50 + [7]))
    text = "".join(traceback.format_exception(raised.value))
    assert f"line {f.__code__.co_firstlineno + 3}" in text
    assert len(text.splitlines()) <= 25
