"""Traced Python numbers against Python itself. Each graph is traced once and run on many values."""

import cmath
import functools
import itertools
import math
import operator

import numpy as np
import pytest

from irjit.frontend.lowering import call
from irjit.frontend.tracer import PythonScalar, Traced, as_node
from irjit.ir import ops
from irjit.ir.graph import Graph
from irjit.ir.source import TraceError
from irjit.ir.types import ArrayType

VALUES = {
    bool: [False, True],
    int: [0, 1, -1, 2, -7, 63, 3037000500, 2**53 + 1, 2**63 - 1, -(2**63)],
    float: [0.0, -0.0, 0.25, -1.0, 2.5, -7.5, 2.0**53, 1e300, math.inf, -math.inf, math.nan],
    complex: [0j, 1.5 - 2j, 3j],
}


def python_outcome(function, values):
    if function in (operator.pow, operator.lshift) and type(values[1]) is int and values[1] > 99:
        if type(values[0]) in (bool, int) and abs(values[0]) > (function is operator.pow):
            return OverflowError
    try:
        result = function(*values)
    except (ArithmeticError, ValueError) as error:
        return type(error)
    return OverflowError if type(result) is int and not -(2**63) <= result < 2**63 else result


def traced(function, kinds):
    """`function` of run-time values of these types, and the type of its result."""
    with Graph() as graph:
        params = [graph.param(ArrayType(np.dtype(kind))) for kind in kinds]
        # Made from a parameter but not one, so that nothing asks to pin it.
        result = function(*(PythonScalar(ops.ASSUME(p, bounds=None)) for p in params))
        graph.finish([as_node(result)])
    return graph, result.python_type if isinstance(result, Traced) else type(result)


def assert_like_python(function, kinds, tracing=None):
    graph, kind = traced(tracing or functools.partial(call, function), kinds)
    for values in itertools.product(*(VALUES[kind] for kind in kinds)):
        expected = python_outcome(function, values)
        try:
            actual = graph(*values)[0].item()
        except TraceError:  # a power whose type is not the usual one
            assert type(expected) is not kind, values
            continue
        except (ArithmeticError, ValueError) as error:
            assert type(error) is expected, values
            continue
        assert type(expected) is kind, values
        exact = kind in (bool, int)
        assert actual == (expected if exact else pytest.approx(expected, 1e-13, 0, True)), values


ARITHMETIC = "add sub mul truediv floordiv mod pow lt le gt ge eq ne".split()


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("kinds", [(int, int), (float, float), (int, float), (bool, bool)])
def test_arithmetic(name, kinds):
    assert_like_python(getattr(operator, name), kinds)


@pytest.mark.parametrize("name", "lshift rshift and_ or_ xor".split())
@pytest.mark.parametrize("kinds", [(int, int), (bool, bool)])
def test_bit_operators(name, kinds):
    assert_like_python(getattr(operator, name), kinds)


@pytest.mark.parametrize("name", "add sub mul truediv eq".split())
def test_complex_arithmetic(name):
    assert_like_python(getattr(operator, name), (complex, complex))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n + 1,
        lambda n: -1 - n,
        lambda n: n - 2**63,
        lambda n: n * -3,
        lambda n: n**3,
        lambda n: (n // 4 * 3 + 5) // 2 % 7,
        lambda n: n // -1,
        lambda n: n % -4,
        lambda n: (n << 3) >> 2,
        lambda n: (n & 255) ^ (n % 16),
        lambda n: abs(n) + ~n,
        lambda n: n < 2**64,
        lambda n: (n // 2).bit_length() + n.bit_count(),
    ],
)
def test_int_with_constants(function):
    assert_like_python(function, (int,), function)


@pytest.mark.parametrize("exponent", [2, 3, -1, 0.5, -1.5, 0])
def test_float_to_a_constant_power(exponent):
    assert_like_python(lambda x: x**exponent, (float,), lambda x: x**exponent)


UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh erf erfc lgamma fabs degrees radians isnan isinf isfinite floor ceil trunc"""


@pytest.mark.parametrize(
    "function", [*map(vars(math).get, UNARY.split()), int, float, bool, round, abs, operator.not_]
)
def test_functions_of_a_float(function):
    assert_like_python(function, (float,))


@pytest.mark.parametrize(
    "function", [math.pow, math.atan2, math.hypot, math.fmod, math.copysign, math.isclose, max, min]
)
def test_functions_of_two_floats(function):
    assert_like_python(function, (float, float))


@pytest.mark.parametrize(("function", "count"), [(math.isqrt, 1), (max, 2), (min, 2), (float, 1)])
def test_functions_of_ints(function, count):
    assert_like_python(function, (int,) * count)


@pytest.mark.parametrize("name", "exp log sqrt sin cos sinh cosh phase".split())
def test_functions_of_a_complex_number(name):
    assert_like_python(getattr(cmath, name), (complex,))


def test_index_arithmetic_that_cannot_overflow_has_no_check():
    with Graph() as graph:
        i, j = (PythonScalar(graph.param(ArrayType(np.dtype(int)), bounds=(0, 99))) for _ in "ij")
        grid = call(np.zeros, (101, 300))
        grid[i + 1, 2 * j + i] = grid[i, j // 2] + grid[-1 - i, (j + 1) % 300]
    assert not [node for node in graph.nodes if node.op in (ops.CHECK, ops.ASSUME)]


def test_a_long_chain_of_int_arithmetic_stays_small():
    def mix(h):
        for k in range(300):
            h = (h % 1_000_003 * 31 + k) // 2
        return h

    assert_like_python(mix, (int,), mix)
