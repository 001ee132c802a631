"""Runs a small function in NumPy and through irjit, on inputs chosen by its parameters' names."""

import inspect
import warnings

import numpy as np
import pytest
from reference import reference_jit

import irjit
from irjit.frontend.trace import trace
from irjit.ir import ops

nan, inf = np.nan, np.inf


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


INPUTS = {
    "v": noise(7),
    "w": noise(7, seed=1),
    "short": noise(3, seed=2),
    "even": noise(6, seed=3),
    "long": noise(41, seed=4),
    "rising": np.cumsum(abs(noise(7, seed=5))) - 3,
    "m": noise(4, 6),
    "m2": noise(4, 6, seed=1),
    "tall": noise(6, 3, seed=2),
    "square": noise(4, 4),
    "cube": noise(3, 4, 6),
    "fortran": np.asfortranarray(noise(4, 6, seed=6)),
    "strided": noise(8, 12)[::2, ::-2],
    "single": noise(4, 6).astype(np.float32),
    "half": noise(4, 6).astype(np.float16),
    "z": noise(4, 6) + 1j * noise(4, 6, seed=1),
    "holes": np.where(noise(4, 6, seed=7) > 0.6, nan, noise(4, 6)) * [[1], [1], [nan], [1]],
    "odd": np.array([nan, -inf, inf, -0.0, 0.5, -2.5, nan]),
    "ints": np.array([3, -1, 0, 2, -4, 3, 1]),
    "labels": np.array([2, 0, 3, 2, 2, 0, 1]),
    "grid": (noise(4, 6) * 2).astype(np.int32),
    "pixels": np.array([0, 255, 7, 128, 7, 200, 1], np.uint8),
    "flags": np.array([True, False, True, True, False, False, True]),
    "mask": noise(4, 6, seed=8) > 0,
    "empty": np.zeros(0),
    "no_rows": np.zeros((0, 6)),
    "point": np.array(1.5),
    "s": np.float64(-1.25),
    "k": np.int64(2),
    "t": 0.75,
}


def table(*functions):
    """Parametrize `function`, naming each case by its line."""
    names = [f"line{f.__code__.co_firstlineno}" for f in functions]
    return pytest.mark.parametrize("function", functions, ids=names)


def inputs_for(function):
    def private(x):
        if x is INPUTS["strided"]:
            return x.base.copy()[::2, ::-2]
        return x.copy("K") if isinstance(x, np.ndarray) else x

    return [private(INPUTS[name]) for name in inspect.signature(function).parameters]


def outcome(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments)
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            return error


def assert_same(actual, expected):
    if isinstance(actual, Exception) and not isinstance(actual, type(expected)):
        raise actual
    assert type(actual) is type(expected), f"{actual!r} is not {expected!r}"
    if isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif not isinstance(expected, Exception):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if expected.dtype.kind in "fc":
            close = {2: 4e-3, 4: 1e-5, 8: 1e-12}[expected.real.dtype.itemsize]
            np.testing.assert_allclose(actual, expected, close, close / 10, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def with_open_sizes(function, arguments):
    """Traced up front with a run-time size on each axis that is longer than 1."""

    def opened(x):
        if not isinstance(x, np.ndarray) or not x.flags.c_contiguous:
            return x
        return irjit.spec(tuple(f"n{n}" if n > 1 else n for n in x.shape), x.dtype)

    jitted = reference_jit(function)
    try:
        jitted.versions.append(trace(function, tuple(map(opened, arguments)), {}, jitted.history))
    except irjit.TraceError as error:
        if "must be known when compiling" not in str(error):
            raise
    return jitted


def agrees(function, *arguments, sizes="fixed"):
    """Result or error, and what is left in the arguments, are NumPy's. No host call is made."""
    ours, theirs = (
        [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments] or inputs_for(function)
        for _ in range(2)
    )
    if sizes == "native":
        jitted = irjit.jit(function)
    else:
        jitted = (
            outcome(with_open_sizes, [function, ours])
            if sizes == "open"
            else reference_jit(function)
        )
    actual = jitted if isinstance(jitted, Exception) else outcome(jitted, ours)
    expected = outcome(function, theirs)
    assert_same(actual, expected)
    assert_same(ours, theirs)
    for graph, _ in getattr(jitted, "versions", []) if sizes != "native" else []:
        assert not [node.attrs["name"] for node in graph.walk() if node.op is ops.HOST_CALL]
    return actual, expected


def succeeds(function, sizes):
    _, expected = agrees(function, sizes=sizes)
    assert not isinstance(expected, Exception), expected


def fails(function, sizes):
    actual, expected = agrees(function, sizes=sizes)
    assert isinstance(expected, Exception)
    return str(actual), str(expected)


both_sizes = pytest.mark.parametrize("sizes", ["fixed", "open"])
