"""Draws from a `numpy.random.Generator`, which is an object parameter."""

from __future__ import annotations

from typing import Any

from irjit.ir.ops import Extern
from irjit.ir.types import ArrayType


def _draw(generator: Any, *bounds: Any, method: str, type: ArrayType) -> tuple[Any]:
    options = {"endpoint": True} if bounds else {}
    generator = generator.item() if hasattr(generator, "item") else generator
    return (getattr(generator, method)(*bounds, size=type.shape, dtype=type.dtype, **options),)


# `method` is "random", "standard_normal", "standard_exponential", or "integers" between two
# inclusive int64 bounds.
DRAW = Extern("draw", infer=lambda *_, method, type: (type,), reference=_draw, effect=True)
