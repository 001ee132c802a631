"""Compares a function on the GPU with plain NumPy."""

import copy

import numpy as np

import irjit

TOLERANCES = {"e": 2e-3, "f": 2e-5, "F": 2e-5}


def numbers(shape, dtype=np.float64, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        return rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    values = rng.uniform(0.5, 1.5, shape)
    return (values + 1j * rng.uniform(-1, 1, shape) if dtype.kind == "c" else values).astype(dtype)


def on_device(tree):
    if isinstance(tree, (list, tuple)):
        return type(tree)(map(on_device, tree))
    return irjit.to_device(tree) if isinstance(tree, np.ndarray) else tree


def assert_same(actual, expected, exact=False):
    if isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, exact)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if exact or expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        tolerance = TOLERANCES.get(expected.dtype.char, 1e-11)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale / 10, strict=True)


def agree(function, *args, exact=False, reference=None):
    """The results, and what is left in the arguments, are NumPy's. Gives the jitted function."""
    plain, resident = copy.deepcopy(args), on_device(args)
    expected = (reference or function)(*plain)
    jitted = irjit.jit(function, device="cuda")
    assert_same(jitted(*resident), expected, exact)
    assert_same(resident, plain, exact)
    return jitted
