"""The ops that give NumPy's very bits, on each target that this machine can run."""

import numpy as np
import pytest
from numerics import kernels
from numerics.kernels import RUNNABLE, assert_identical, awkward, pairs, run

from irjit.ir import elementwise as ew

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [np.dtype(code) for code in "? i1 u1 i2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split()]
EXACT = [
    *(ew.ADD, ew.SUB, ew.MUL, ew.DIV, ew.FLOOR_DIV, ew.MOD, ew.FMOD, ew.NEG, ew.ABS, ew.SQRT),
    *(ew.COPYSIGN, ew.FLOOR, ew.CEIL, ew.TRUNC, ew.RINT, ew.LT, ew.LE, ew.EQ, ew.NE),
    *(ew.AND, ew.OR, ew.XOR, ew.NOT, ew.SHIFT_LEFT, ew.SHIFT_RIGHT, ew.REAL, ew.IMAG),
]
ROUNDED_IF_COMPLEX = (ew.MUL, ew.DIV, ew.ABS, ew.SQRT)
NEWEST_AND_OLDEST = list(dict.fromkeys([RUNNABLE[0], RUNNABLE[-1]]))


def random_bits(dtype, count=2000, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count * dtype.itemsize, "u1").view(dtype)


@pytest.mark.parametrize("target", NEWEST_AND_OLDEST)
@pytest.mark.parametrize("op", EXACT, ids=str)
def test_op_matches_numpy_at_the_edges(op, target):
    for dtype in DTYPES:
        if dtype.kind not in op.kinds or (dtype.kind == "c" and op in ROUNDED_IF_COMPLEX):
            continue
        operands = pairs(awkward(dtype))[: len(kernels.operand_dtypes(op, dtype))]
        assert_identical(run(op, *operands, target=target, lanes=4), op.reference(*operands))


@pytest.mark.parametrize("op", [ew.MAXIMUM, ew.MINIMUM, ew.SCALE], ids=str)
@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
def test_nan_and_zero_take_their_part(op, dtype):
    a, b = pairs(awkward(dtype))
    np.testing.assert_allclose(run(op, a, b, target=RUNNABLE[0]), op.reference(a, b), rtol=1e-15)


@pytest.mark.parametrize("op", [ew.MAXIMUM, ew.MINIMUM, ew.SCALE], ids=str)
@pytest.mark.parametrize("number", [0, 1.5, np.inf, np.nan])
def test_a_constant_operand_changes_nothing(op, number):
    x = awkward("f8")
    filled = np.full_like(x, number)
    for order in (1, -1):
        folded = run(op, *(x, filled[0])[::order], target=RUNNABLE[0])
        np.testing.assert_array_equal(folded, op.reference(*(x, filled)[::order]))


def test_rectifier_of_negative_zero_is_zero():
    rectified = run(ew.MAXIMUM, np.array([-0.0]), np.float64(0), target=RUNNABLE[0])
    assert_identical(rectified, np.array([0.0]))


@pytest.mark.parametrize("op", [ew.FLOOR_DIV, ew.MOD, ew.FMOD], ids=str)
@pytest.mark.parametrize("dtype", ["i1", "u4", "i8", "f8"])
def test_division_by_a_constant(op, dtype):
    x = awkward(dtype)
    for divisor in np.array([0, 1, -1, 8, 7, -3]).astype(dtype):
        assert_identical(run(op, x, divisor, target=RUNNABLE[0]), op.reference(x, divisor))


@pytest.mark.parametrize("op", [ew.FLOOR_DIV, ew.MOD, ew.FMOD], ids=str)
@pytest.mark.parametrize("dtype", ["i2", "i4", "u4", "f4", "f8"])
@pytest.mark.parametrize("lanes", [1, 16])
def test_division_of_random_bits(op, dtype, lanes):
    a, b = (random_bits(np.dtype(dtype), seed=seed) for seed in (1, 2))
    assert_identical(run(op, a, b, target=RUNNABLE[0], lanes=lanes), op.reference(a, b))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_cast_matches_numpy_within_range(source):
    for dtype in DTYPES:
        x = awkward(source)
        if source.kind in "fc" and dtype.kind in "iu":
            wide = x.real.astype(float)
            x = x[(wide >= np.iinfo(dtype).min) & (wide < np.iinfo(dtype).max)]
        actual = run(ew.CAST, x, dtype=dtype, target=RUNNABLE[0], lanes=2)
        assert_identical(actual, ew.CAST.reference(x, dtype=dtype))


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_float16_converts_exactly_and_rounds_once(target, wide):
    halves = np.arange(2**16, dtype="u2").view("f2")
    exact = halves.astype(wide)
    assert_identical(run(ew.CAST, halves, dtype=wide, target=target), exact)
    ties = np.append((exact[1:] + exact[:-1]) / 2, np.array(65520, wide))
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_identical(run(ew.CAST, x, dtype="f2", target=target), x.astype("f2"))


@pytest.mark.parametrize("op", [ew.MUL, ew.DIV], ids=str)
def test_complex_products_and_quotients(op):
    a, b = pairs(awkward("c16"))
    actual, expected = run(op, a, b, target=RUNNABLE[0]), op.reference(a, b)
    np.testing.assert_allclose(actual.view("f8"), expected.view("f8"), atol=1e-15, rtol=1e-15)


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_complex_abs_and_division_do_not_overflow_early(size):
    z = np.array([3 + 4j]) * size
    np.testing.assert_allclose(run(ew.ABS, z, target=RUNNABLE[0]), [5 * size], rtol=1e-15)
    np.testing.assert_allclose(run(ew.DIV, z, 2 * z, target=RUNNABLE[0]), [0.5], rtol=1e-15)
