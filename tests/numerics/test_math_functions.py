"""The error bound of each math function, against mpmath, and its special values."""

import functools

import mpmath
import numpy as np
import pytest
from numerics.accuracy import (
    EVERYWHERE,
    FUNCTIONS,
    POSITIVE,
    SLOW_ORACLES,
    exactly,
    sample,
    sample_plane,
    sample_powers,
    ulp_errors,
)
from numerics.kernels import RUNNABLE, assert_identical, awkward, pairs, run

from irjit.ir import elementwise as ew

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_within(bound, op, function, *operands):
    exact = exactly(function, *np.broadcast_arrays(*operands))
    for target in RUNNABLE:
        errors = ulp_errors(run(op, *operands, target=target), exact)
        worst = [x[errors.argmax()] if x.ndim else x for x in operands]
        assert errors.max() <= bound, f"{errors.max():.2f} ULP at {worst} on {target}"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", FUNCTIONS, ids=str)
def test_error_bound(op, dtype):
    function, bound, intervals = FUNCTIONS[op]
    count = 80 if op in SLOW_ORACLES else 300
    x = np.concatenate([sample(interval, dtype, count) for interval in intervals])
    assert_within(bound, op, function, x)


@pytest.mark.parametrize("op", [ew.SIN, ew.COS, ew.TAN], ids=str)
@pytest.mark.parametrize(
    "dtype, worst", [("f4", 16367173 * 2.0**72), ("f8", 6381956970095103 * 2.0**797)]
)
def test_arguments_next_to_a_multiple_of_half_pi(op, dtype, worst):
    multiples = np.concatenate([np.arange(1, 200), 29 * 2 ** np.arange(40)]) * (np.pi / 2)
    assert_within(2, op, FUNCTIONS[op][0], np.append(multiples, worst).astype(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op, function", [(ew.HYPOT, mpmath.hypot), (ew.ATAN2, mpmath.atan2)])
def test_error_bound_in_the_plane(op, function, dtype):
    assert_within(2, op, function, *sample_plane(dtype, 400))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_error_bound_of_powers_up_to_overflow(dtype):
    assert_within(4, ew.POW, mpmath.power, *sample_powers(dtype, 600))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [3, 5, 12, -2, -4, -7, 1.5, -0.5, -1.5, -3.5, 1 / 3])
def test_constant_exponents_keep_the_bound_and_special_values(dtype, exponent):
    x = np.concatenate([sample(POSITIVE, dtype, 200), sample((0.5, 2), dtype, 200)])
    y = np.dtype(dtype).type(exponent)
    assert_within(4, ew.POW, mpmath.power, x, y)
    assert_same_special_values(ew.POW, awkward(dtype), y)


def assert_same_special_values(op, *operands, targets=RUNNABLE[:1]):
    """NaN, infinities and signed zeros fall where NumPy's and SciPy's do."""
    expected = op.reference(*operands)
    info = np.finfo(expected.dtype)
    for target in targets:
        actual = run(op, *operands, target=target)
        np.testing.assert_allclose(actual, expected, rtol=40 * info.eps, atol=info.tiny)
        zeros = (expected == 0) & (actual == 0)
        assert_identical(actual[zeros], expected[zeros])


@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.parametrize("op", FUNCTIONS, ids=str)
def test_special_values(op, dtype):
    x = awkward(dtype)
    if op in (ew.LGAMMA, ew.TRIGAMMA):  # SciPy overflows early, or takes a step for each unit
        x = x[~(x < -2000) & ~((x != 0) & (abs(x) < np.finfo(dtype).tiny))]
    assert_same_special_values(op, x, targets={RUNNABLE[0], RUNNABLE[-1]})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", [ew.POW, ew.ATAN2, ew.HYPOT], ids=str)
def test_special_pairs(op, dtype):
    assert_same_special_values(op, *pairs(awkward(dtype)), targets=RUNNABLE)


@pytest.mark.parametrize("op", [ew.LGAMMA, ew.DIGAMMA, ew.TRIGAMMA], ids=str)
def test_gamma_functions_reflect_negative_arguments(op):
    x = sample((-30, 0), "f8", 60)
    x = x[x < -1e-100]
    expected = exactly(FUNCTIONS[op][0], x)[0]
    np.testing.assert_allclose(run(op, x, target=RUNNABLE[0]), expected, rtol=2e-15, atol=4e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_results_that_are_whole_numbers_are_exact(dtype):
    k = np.arange(11, dtype=dtype)
    compute = functools.partial(run, target=RUNNABLE[0])
    tens = np.array([10**n for n in range(11)], dtype)
    assert_identical(compute(ew.LOG10, tens), k)
    assert_identical(compute(ew.LOG2, 2**k), k)
    assert_identical(compute(ew.EXP2, k), 2**k)
    assert_identical(compute(ew.CBRT, k * k * k), k)
    assert_identical(compute(ew.POW, np.full_like(k, 10), k), tens)
    bases, exponents = pairs(k[:8])
    assert_identical(compute(ew.POW, bases, exponents), bases**exponents)
    assert_identical(compute(ew.HYPOT, 3 * k, 4 * k), 5 * k)
    for op, x in [(ew.COS, 0), (ew.EXP, 0), (ew.ERFC, 0), (ew.ERF, 9), (ew.TANH, 30)]:
        assert compute(op, np.array([x], dtype)) == 1


@pytest.mark.parametrize("op", [ew.EXP, ew.LOG, ew.SIN, ew.LGAMMA], ids=str)
def test_result_depends_on_neither_lane_count_nor_neighbours_nor_fastmath(op):
    x = np.concatenate([sample(EVERYWHERE, "f8", 50), sample((-9, 9), "f8", 200)])
    np.random.default_rng(0).shuffle(x)
    alone = run(op, x, target=RUNNABLE[0], lanes=1)
    for lanes in (3, 8, 20):
        assert_identical(run(op, x, target=RUNNABLE[0], lanes=lanes, fastmath=lanes == 8), alone)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_integer_powers_wrap(dtype):
    x, y = pairs(awkward(dtype))
    x, y = x[y >= 0], y[y >= 0]
    assert_identical(run(ew.POW, x, y, target=RUNNABLE[0]), x**y)
    assert_identical(run(ew.POW, x, x.dtype.type(13), target=RUNNABLE[0]), x**13)


COMPLEX = [
    ew.SQRT,
    ew.EXP,
    ew.EXPM1,
    ew.LOG,
    ew.LOG1P,
    ew.SIN,
    ew.COS,
    ew.TAN,
    ew.SINH,
    ew.COSH,
    ew.TANH,
]


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("op", COMPLEX, ids=str)
def test_complex_functions(op, dtype):
    z = np.random.default_rng(0).normal(0, 3, 400).view("c16").astype(dtype)
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(run(op, z, target=RUNNABLE[0]), op.reference(z), rtol=8 * eps)
    z = awkward(dtype)
    actual, expected = run(op, z, target=RUNNABLE[0]), op.reference(z)
    # C leaves the sign of an infinity open where the other part is NaN.
    for part in (actual, expected):
        part[np.isnan(part)] = ew.COMPLEX.reference(abs(part.real), abs(part.imag))[np.isnan(part)]
    np.testing.assert_allclose(actual.real, expected.real, rtol=8 * eps, atol=eps)
    np.testing.assert_allclose(actual.imag, expected.imag, rtol=8 * eps, atol=eps)


@pytest.mark.parametrize("op", [ew.SQRT, ew.LOG], ids=str)
def test_complex_functions_of_extreme_size(op):
    z = np.array([1e308 + 1e308j, -1e308 + 1j, 3e-320 - 4e-320j, 1 + 1e-10j])
    actual, expected = run(op, z, target=RUNNABLE[0]), op.reference(z)
    np.testing.assert_allclose(actual.view("f8"), expected.view("f8"), rtol=1e-15)


def test_complex_powers():
    bases = np.array([0, 1, -2, 1j, 0.3 - 1.7j])
    z, p = np.repeat(bases, 7), np.tile([0, 1, 2, -3, 0.5, 120, 1 - 2j], 5)
    np.testing.assert_allclose(run(ew.POW, z, p, target=RUNNABLE[0]), z**p, rtol=1e-13)
    assert run(ew.POW, bases, np.complex128(2), target=RUNNABLE[0])[3] == -1
