"""`check_grads`: derivatives against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from irjit.derived.common import Function, traced
from irjit.derived.gradients import jvp, vjp
from irjit.frontend import pytree
from irjit.frontend.calling import call_function, direct
from irjit.function import jit

Arrays = list[Any]


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` match finite differences.

    Each mode is tried along a random direction, for every order up to `order`. Arguments that are
    not floats are held fixed. The defaults of the step `eps` and the tolerances follow the dtypes.
    """
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError('modes holds "fwd", "rev" or both')
    leaves, _ = pytree.flatten(tuple(args))
    point = [np.array(x) for x in leaves if _is_inexact(x)]
    if not point:
        raise TypeError("check_grads needs a floating-point or complex argument")
    flat = functools.partial(_on_leaves, f, tuple(args))
    resolution = max(np.finfo(x.dtype).eps for x in [*point, *_values(flat, point)])
    tolerance = 100 * float(resolution) ** 0.5 / (1 if resolution < 1e-10 else 3)
    limits = {
        "atol": tolerance if atol is None else atol,
        "rtol": tolerance if rtol is None else rtol,
    }
    step = float(resolution) ** (1 / 3) if eps is None else eps
    rng = np.random.default_rng(0)
    functions: list[Function] = [flat]
    for reached in range(1, order + 1):
        functions = [
            _check(g, point, mode, rng, step, limits, f"{mode} mode, order {reached}")
            for g in functions
            for mode in modes
        ]


def _is_inexact(x: Any) -> bool:
    kind = x.type.dtype.kind if hasattr(type(x), "node") else np.asarray(x).dtype.kind
    return kind in "fc"


@direct
def _on_leaves(f: Function, args: Any, point: Arrays) -> Arrays:
    """`f` as a function from its inexact leaves to those of its result."""
    leaves, structure = pytree.flatten(args)
    moved = iter(point)
    given = [_as_kind(next(moved), x) if _is_inexact(x) else x for x in leaves]
    results, _ = pytree.flatten(call_function(f, *structure.unflatten(given)))
    return [x for x in results if _is_inexact(x)]


def _as_kind(array: Any, original: Any) -> Any:
    is_array = isinstance(original, np.ndarray) or getattr(original, "kind", None) == "array"
    return array if is_array else array[()]


@traced
def _forward(g: Function, direction: Arrays, point: Arrays) -> Arrays:
    return jvp(g, (point,), (direction,))[1]


@traced
def _backward(g: Function, weights: Arrays, point: Arrays) -> Arrays:
    return vjp(g, point)[1](weights)[0]


def _values(g: Function, point: Arrays) -> Arrays:
    return [np.array(x) for x in g([np.array(x) for x in point])]


def _random_like(arrays: Arrays, rng: np.random.Generator) -> Arrays:
    def draw(x: Any) -> Any:
        imaginary = 1j * rng.uniform(-1, 1, x.shape) if x.dtype.kind == "c" else 0
        return np.asarray(rng.uniform(-1, 1, x.shape) + imaginary, x.dtype)

    return [draw(x) for x in arrays]


def _pairing(a: Arrays, b: Arrays) -> float:
    return sum(float(np.sum(x * y).real) for x, y in zip(a, b))


def _check(
    g: Function, point: Arrays, mode: str, rng: Any, step: float, limits: Any, label: str
) -> Function:
    """Check one derivative of `g`, and return it as a function of the point."""
    direction = _random_like(point, rng)
    ahead, behind = (
        _values(g, [x + h * v for x, v in zip(point, direction)]) for h in (step, -step)
    )
    slopes = [(a - b) / (2 * step) for a, b in zip(ahead, behind)]
    if mode == "fwd":
        derivative = jit(functools.partial(_forward, g, direction))
        pairs = list(zip(_values(derivative, point), slopes))
    else:
        weights = _random_like(ahead, rng)
        derivative = jit(functools.partial(_backward, g, weights))
        pairs = [(_pairing(_values(derivative, point), direction), _pairing(weights, slopes))]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, **limits, equal_nan=False, err_msg=label)
    return derivative
