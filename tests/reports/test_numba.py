"""The plain function, which calls Numba's compiled code, is the oracle."""

import math

import numba
import numpy as np
import pytest

import irjit

X = np.random.default_rng(0).uniform(-2, 2, 37)


@numba.vectorize
def soften(x, is_on):
    return math.exp(x) + 1 if is_on else x


@numba.vectorize(["int64(int64)"])
def collatz_steps(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@numba.njit
def step(x, k, scale=0.5):
    return scale * x / k, k * 2**62


@numba.njit
def positives(x):
    return x[x > 0], x[:6].copy().reshape(2, 3).T, x[0] > 0


@numba.njit
def accumulate(x, out):
    for i in range(len(x)):
        if x[i] > 100:
            raise ValueError("too large")
        out[i] += x[i]


def same(f, *args):
    """Compare results and arguments, and return the explanation."""
    given = [[x.copy() if isinstance(x, np.ndarray) else x for x in args] for _ in range(2)]
    expected, actual = f(*given[0]), irjit.jit(f)(*given[1])
    pairs = zip(expected, actual, strict=True) if type(expected) is tuple else [(expected, actual)]
    for a, b in (*pairs, *zip(*given)):
        assert type(a) is type(b)
        np.testing.assert_array_equal(b, a, strict=True)
    explanation = irjit.jit(f).trace(*args).explain()
    assert not explanation.host_calls
    return explanation


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_vectorized_function_is_inlined_into_one_kernel(dtype):
    f = lambda x: soften(x * 2, x > 0) + soften(x, True)
    assert len(same(f, X.astype(dtype)).kernels) == 1
    calls = irjit.jit(f).trace(X.astype(dtype)).llvm(optimized=True).count("call i32 @_ZN")
    assert calls == 0


def test_a_vectorized_function_never_sees_padding_or_masked_elements():
    same(lambda n: collatz_steps(n[n > 0]).sum() + collatz_steps(abs(n) + 1), np.arange(-9, 28))


def test_a_vectorized_function_is_not_moved_out_of_a_loop_that_makes_no_trip():
    def f(n, trips):
        total = np.int64(0)
        for _ in range(trips):
            total += collatz_steps(n)
        return total

    same(f, np.int64(0), np.int64(0))
    same(f, np.int64(27), np.int64(2))


def test_a_vectorized_function_writes_to_out_and_works_under_vmap():
    same(lambda x, out: soften(x, True, out=out), X, np.zeros(37))
    np.testing.assert_array_equal(irjit.vmap(lambda x: soften(x, x > 0))(X), soften(X, X > 0))


def test_a_scalar_function_keeps_numbas_wrapping_and_promotion():
    def f(x):
        total, wrapped = 0.0, 0
        for i in range(len(x)):
            part, wrapped = step(x[i], i + 2)
            total += part
        return total, wrapped

    assert not same(f, X.astype("f4")).library_calls


def test_a_scalar_function_raises_its_own_error_with_the_users_line():
    with pytest.raises(ZeroDivisionError) as caught:
        irjit.jit(lambda x, k: step(x, k)[0])(1.0, np.int64(0))
    assert __file__ in caught.value.__notes__[0]


def test_an_array_function_is_called_natively():
    def f(x):
        chosen, table, starts_positive = positives(x[::-1] * 2)
        return chosen + 1, table, starts_positive

    assert [call.name for call in same(f, X).library_calls] == ["positives"]


def test_an_array_functions_writes_are_seen_even_before_its_error():
    def f(x, out):
        accumulate(x, out[::2])
        accumulate(x, out[1::2])

    same(f, X, np.ones(74))
    out = np.zeros(6)
    with pytest.raises(ValueError, match="too large"):
        irjit.jit(f)(np.array([1.0, 2.0, 200.0]), out)
    np.testing.assert_array_equal(out, [1, 0, 2, 0, 0, 0])


def test_an_array_function_frees_its_results(resident_bytes):
    f, x = irjit.jit(lambda x: positives(x)[0].sum()), np.ones(100_000)
    f(x)
    before = resident_bytes()
    assert sum(f(x) for _ in range(100)) == 1e7
    assert resident_bytes() - before < 20e6


def test_a_write_through_a_returned_view_is_never_lost():
    tail = numba.njit(lambda x: x[1:])

    def write(x):
        tail(x)[0] = 5

    same(lambda x: tail(x) * 2, X)
    with pytest.raises(irjit.TraceError):
        irjit.jit(write)(X.copy())


def test_an_argument_that_is_returned_stays_the_same_array():
    @numba.njit
    def fill(out, value=None):
        out[-1] = 3 if value is None else value
        return out

    def f(x):
        fill(x[1:])[0] = 7
        return fill(x[5:], 2.0) * 2

    same(f, X)


def test_a_view_that_the_code_does_not_show_is_refused_when_it_is_made():
    @numba.njit
    def windows(x):
        return np.lib.stride_tricks.as_strided(x, (2, 2), (8, 8))

    def f(x):
        windows(x)[0, 0] = 5

    with pytest.raises(irjit.TraceError):
        irjit.jit(f)(X.copy())


def test_a_vectorized_function_that_draws_numbers_runs_in_python():
    noisy = numba.vectorize(lambda x: x + np.random.rand())
    f = irjit.jit(lambda x: noisy(x) - noisy(x))
    assert f(X).all() and len(f.trace(X).explain().host_calls) == 2


def test_overlapping_arguments_are_refused():
    with pytest.raises(irjit.TraceError, match="shares memory"):
        irjit.jit(lambda x: accumulate(x[1:], x[:-1]))(X.copy())


def test_a_generator_of_numbas_draws_once_for_each_call():
    seed, draw = numba.njit(lambda n: np.random.seed(n)), numba.njit(lambda x: np.random.rand() + x)

    def f(x):
        seed(1)
        return draw(x), draw(x)

    same(f, 1.0)


def test_declared_signatures_convert_their_arguments():
    narrow = numba.njit("complex64(float32, boolean)")(lambda x, flip: x * (1j if flip else 1))
    same(lambda x: narrow(x, x > 0), 0.1)
    with pytest.raises(TypeError, match="No matching definition"):
        irjit.jit(lambda x: narrow(x, True))(X)


def test_another_function_under_the_same_name_is_seen():
    function = soften
    f = irjit.jit(lambda x: function(x, False))
    np.testing.assert_array_equal(f(X), X)
    function = numba.vectorize(lambda x, flag: -x)
    np.testing.assert_array_equal(f(X), -X)


def test_what_cannot_be_compiled_is_refused():
    with pytest.raises(irjit.TraceError, match="irjit.callback"):
        irjit.jit(lambda x: step(x, "text"))(1.0)
    with pytest.raises(irjit.TraceError, match="soften has no derivative rule"):
        irjit.grad(lambda x: soften(x, True).sum())(X)
    with pytest.raises(irjit.TraceError, match="cannot run on a GPU"):
        irjit.jit(lambda x: soften(x, True)).trace(X).ptx()


def test_checked_calls_and_debug_nans_agree():
    f = lambda x: soften(x, True)[:3].sum() + positives(x)[0].sum() + step(x[0], 2)[0]
    assert irjit.jit(f, check=True)(X) == f(X)
    with irjit.debug_nans():
        assert irjit.jit(f)(X) == pytest.approx(f(X))
