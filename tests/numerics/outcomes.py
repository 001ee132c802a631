"""Compares a jitted function's outcome with that of the plain function."""

import numpy as np
import pytest
from reference import reference_jit

import irjit
from irjit.frontend.pytree import flatten


def noise(*shape, dtype=float, seed=0):
    parts = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def positive_definite(*shape, dtype=float):
    root = noise(*shape, shape[-1], dtype=dtype)
    return root @ root.conj().mT + np.eye(shape[-1], dtype=dtype)


def assert_close(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif np.asarray(expected).dtype.kind in "fc":
        size = np.abs(expected)[np.isfinite(expected)].max(initial=0)
        bound = 1000 * np.finfo(expected.dtype).eps * size
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_same_outcome(function, *calls):
    """Each call is a tuple of arguments. Sizes that change between calls become run-time ones."""
    compiled = irjit.jit(function)
    for arguments in calls:
        try:
            expected = function(*arguments)
        except (ValueError, TypeError, IndexError) as error:
            with pytest.raises(type(error)):
                compiled(*arguments)
        else:
            assert_close(compiled(*arguments), expected)


def assert_derivatives(function, *point):
    """Forward mode matches finite differences, and reverse mode is its transpose.

    The evaluator runs both, since it is the rules that are on trial.
    """
    direction = tuple(noise(*x.shape, dtype=x.dtype, seed=1) for x in point)
    ahead, behind = (
        flatten(function(*(x + step * v for x, v in zip(point, direction))))[0]
        for step in (1e-6, -1e-6)
    )
    forward = reference_jit(lambda point, direction: irjit.jvp(function, point, direction)[1])
    slopes, structure = flatten(forward(point, direction))
    for slope, high, low in zip(slopes, ahead, behind, strict=True):
        np.testing.assert_allclose(slope, (high - low) / 2e-6, rtol=1e-6, atol=1e-7)
    weights = [noise(*x.shape, dtype=x.dtype, seed=2) for x in slopes]
    reverse = reference_jit(lambda point, weights: irjit.vjp(function, *point)[1](weights))
    pulled = reverse(point, structure.unflatten(weights))
    np.testing.assert_allclose(_pairing(pulled, direction), _pairing(weights, slopes), rtol=1e-9)


def _pairing(cotangents, tangents):
    return sum(np.sum(c * t).real for c, t in zip(cotangents, tangents, strict=True))
