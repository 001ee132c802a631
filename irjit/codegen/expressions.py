"""Makes scalar expressions, folding constants and sharing equal ones, and rewrites them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from irjit.codegen.loops import (
    Apply,
    Array,
    Axis,
    Constant,
    Expr,
    Fold,
    Index,
    Load,
    Nest,
    Scatter,
    Write,
)
from irjit.ir import elementwise as ew, sizes
from irjit.ir.sizes import Shape, Size
from irjit.ir.types import BOOL, INDEX, DType

# One step of a sum of products, which may be fused. It never stands in a graph.
MULTIPLY_ADD = ew.Elementwise("multiply_add", reference=lambda a, b, c: a * b + c, kinds=ew.ANY)

Relocate = Callable[[Array, Shape], tuple[Array, Shape]]


class Expressions:
    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def _shared(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._made:
            self._made[key] = make(*arguments)
        return self._made[key]

    def axes(self, extents: Sequence[Size]) -> tuple[Axis, ...]:
        return tuple(self._shared((Axis, k, n), Axis, f"i{k}", n) for k, n in enumerate(extents))

    def constant(self, value: Any, dtype: DType) -> Expr:
        number = np.asarray(value, dtype)[()]
        return self._shared((dtype, number.tobytes()), Constant, number)

    def index(self, size: Size) -> Expr:
        if isinstance(size, int):
            return self.constant(size, INDEX)
        if isinstance(size.as_variable, Expr):
            return size.as_variable
        return self._shared((Index, size), Index, size)

    def size(self, expr: Expr) -> Size:
        """An int64 expression as a `Size`."""
        if isinstance(expr, Constant):
            return int(expr.value)  # type: ignore[call-overload]
        return expr.size if isinstance(expr, Index) else expr.dim

    def load(self, array: Array, index: Shape) -> Expr:
        data = array.storage.data
        if data is not None and isinstance(offset := array.offset(index), int):
            return self.constant(data.flat[offset] if 0 <= offset < data.size else 0, array.dtype)
        return self._shared((array, index), Load, array, index)

    def apply(self, op: ew.Elementwise, *operands: Expr, dtype: DType | None = None) -> Expr:
        """`dtype` is the result's. It may be left out if it is the last operand's."""
        dtype = dtype or operands[-1].dtype
        first = operands[0]
        if op is ew.COPY or (op is ew.CAST and first.dtype == dtype):
            return first
        if isinstance(first, Constant):
            if op is ew.SELECT:
                return operands[1 if first.value else 2]
            values = [x.value for x in operands if isinstance(x, Constant)]
            if len(values) == len(operands) and (value := op.fold(values, dtype)) is not None:
                return self.constant(value, dtype)
        return self._shared((op, operands, dtype), Apply, op, operands, dtype)

    def combine(self, op: ew.Elementwise, total: Expr, value: Expr) -> Expr:
        """One step of a reduction."""
        if op is ew.ADD and is_product(value):
            return self.apply(MULTIPLY_ADD, *value.inputs, total)
        return self.apply(op, total, value)

    def is_inside(self, index: Expr, extent: Size) -> Expr | None:
        """Whether `0 <= index < extent`, or None if that is proved."""
        size, unsigned = self.size(index), np.dtype(np.uint64)
        if sizes.known_le(0, size) and sizes.known_lt(size, extent):
            return None
        bits = (self.apply(ew.BITCAST, x, dtype=unsigned) for x in (index, self.index(extent)))
        return self.apply(ew.LT, *bits, dtype=BOOL)

    def clamp(self, index: Expr, extent: Size) -> Size:
        if self.is_inside(index, extent) is None:
            return self.size(index)
        below = self.apply(ew.MINIMUM, index, self.index(extent - 1))
        return self.size(self.apply(ew.MAXIMUM, below, self.index(0)))

    def rewrite(
        self,
        nest: Nest,
        *,
        replace: Callable[[Load], Expr | None] = lambda load: None,
        relocate: Relocate = lambda array, index: (array, index),
        rename: Callable[[Any], Size | None] = lambda axis: None,
    ) -> Nest:
        """The nest with some loads replaced, and with its accesses moved to other arrays."""
        new: dict[Expr, Expr] = {}

        def resized(size: Size) -> Size:
            return sizes.substitute(size, lambda v: self.size(new[v]) if v in new else rename(v))

        def moved(array: Array, index: Shape) -> tuple[Array, Shape]:
            return relocate(array, tuple(map(resized, index)))

        for expr in nest.exprs:
            result = expr
            if isinstance(expr, Load):
                result = replace(expr) or self.load(*moved(expr.array, expr.index))
            elif isinstance(expr, Index):
                result = self.index(resized(expr.size))
            elif isinstance(expr, Apply) and any(x in new for x in expr.operands):
                operands = (new.get(x, x) for x in expr.operands)
                result = self.apply(expr.op, *operands, dtype=expr.dtype)
            if result is not expr:
                new[expr] = result

        def rewritten(write: Write) -> Write:
            array, index = moved(write.array, write.index)
            changes: dict[str, Any] = {"value": new.get(write.value, write.value)}
            if isinstance(write, Fold) and write.positions and write.position:
                changes["positions"] = moved(write.positions, write.index)[0]
                changes["position"] = new.get(write.position, write.position)
            if isinstance(write, Scatter) and write.inside:
                changes["inside"] = new.get(write.inside, write.inside)
            return dataclasses.replace(write, array=array, index=index, **changes)

        return dataclasses.replace(nest, writes=tuple(map(rewritten, nest.writes)))


def is_product(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.op is ew.MUL
