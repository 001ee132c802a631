import numpy as np
import pytest
from arrays.against_numpy import agrees, both_sizes, fails, inf, nan, succeeds, table
from reference import reference_jit

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature} - {np.isnat},
    key=lambda f: f.__name__,
)


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 6, -1, -9, 100, info.min, info.max // 2 + 1]).astype(dtype)
    if dtype.kind == "c":
        return np.array([0.5, 1j, -2.5 + 1.5j, 3 - 0.25j, -4], dtype)
    tiny = np.finfo(dtype).smallest_subnormal
    return np.array([0, -0.0, 0.5, 1, -1, 2.5, -3, 40, tiny, inf, -inf, nan], dtype)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_ufunc_on_the_edge_values_of_each_dtype(ufunc):
    for dtype in map(np.dtype, ["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8", "c16"]):
        x = edge_values(dtype)
        if ufunc.nin == 1:
            agrees(lambda a: ufunc(a), x)
        else:
            second = np.array([-2200, -1074, -3, 0, 7, 1074]) if ufunc is np.ldexp else x
            agrees(lambda a, b: ufunc(a, b), x[:, None], second)


@pytest.mark.parametrize("name", "arcsin arccos arctan arcsinh arccosh arctanh".split())
def test_complex_inverse_keeps_its_branch_cuts_and_range(name):
    parts = [0.0, -0.0, 1e-200, 1e-9, -0.5, 1, -1, 3, -1e200, inf, -inf]
    ufunc, z = getattr(np, name), np.array([complex(x, y) for x in parts for y in parts])
    actual, expected = agrees(lambda z: (ufunc(z).real, ufunc(z).imag), z)
    np.testing.assert_allclose(actual, expected, 1e-14, 1e-100)


@pytest.mark.parametrize("ufunc", [np.less, np.greater_equal, np.equal, np.not_equal])
def test_integers_compare_by_value_whatever_their_types(ufunc):
    signed, unsigned = edge_values(np.dtype("i8")), edge_values(np.dtype("u8"))
    agrees(lambda a, b: (ufunc(a, b), ufunc(b, a)), signed[:, None], unsigned)
    numbers = (-1, 300, 2**63, -(2**70))
    agrees(lambda a, b: [(ufunc(a, n), ufunc(n, b)) for n in numbers], np.uint8(unsigned), signed)


@both_sizes
@table(
    lambda single, t, s: (single * t, single * s, single + 1j, t * single[0, 0], np.add(t, 1)),
    lambda pixels, k: (pixels + int(k), pixels < int(k) * 200, pixels * True, pixels / 2),
    lambda odd, flags: (odd**2, odd**0.5, odd**-1, odd**3, odd[1] ** 0.5, 2**odd, flags**2),
    lambda m, m2, mask: np.divide(m, m2[0], out=m2, where=mask),
    lambda m, single: np.add(m[0], 1, single),
    lambda ints, labels: np.divmod(ints, 2, out=(labels, None)),
    lambda ints: (np.add(ints, 1, dtype="f4"), np.add(ints, 0.5, out=ints, casting="unsafe")),
    lambda v, labels, w: (np.add.at(v, labels, w), np.maximum.at(w, labels[:2], 0.5)),
    lambda m, labels: (np.subtract.at(m.T[1:], (labels, 0), 1), np.add.at(m, 1, m[0])),
    lambda m, grid: (m.sum(0, out=m[0]), grid.cumsum(1, out=m)),
    lambda v: (v == None, v + [1] * 7, divmod(v, 0.3), v[0] in v),  # noqa: E711
)
def test_promotion_and_keywords(function, sizes):
    succeeds(function, sizes)


@both_sizes
@table(
    lambda pixels, k: pixels + int(k) * 200,
    lambda ints: np.add(ints, 0.5, out=ints),
    lambda m: np.add(m, 1, out=m[0]),
    lambda v: np.add(v, 1, out=np.broadcast_to(v, v.shape)),
    lambda v: v + None,
)
def test_bad_operands_raise(function, sizes):
    fails(function, sizes)


@table(
    lambda fortran: fortran * 2,
    lambda m: np.add(m, 1, order="F"),
    lambda fortran, m: fortran + m,
    lambda cube: np.exp(cube.transpose(1, 2, 0)),
    lambda cube: cube.T.sum(1),
    lambda fortran: np.zeros_like(fortran),
    lambda fortran: np.concatenate([fortran, fortran]),
    lambda m, labels: m[:, labels],
)
def test_result_lies_in_memory_as_numpys_does(function):
    actual, expected = agrees(function)
    assert actual.strides == expected.strides


def test_a_keyword_with_no_lowering_is_not_ignored():
    def add_as_float32(x):
        return np.add(x, x, signature="ff->f")

    x = np.arange(6.0)
    np.testing.assert_array_equal(reference_jit(add_as_float32)(x), add_as_float32(x), strict=True)
