"""An array as a function of its index: fusion is the composition of these functions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from irjit.codegen.expressions import Expressions
from irjit.codegen.loops import Array, Expr, Storage
from irjit.ir import elementwise as ew, ops, sizes
from irjit.ir.graph import Node
from irjit.ir.sizes import Shape, Size
from irjit.ir.source import Source


class Straddles(Exception):
    """`index` lies on both sides of `boundary`, where two parts of a concatenation meet."""

    def __init__(self, index: Size, boundary: int) -> None:
        self.index, self.boundary = index, boundary


class Elements:
    def __init__(self, exprs: Expressions) -> None:
        self.exprs = exprs
        self.arrays: dict[Node, Array] = {}  # where the stored values are
        self.sources: dict[Source | None, None] = {}  # of all computed since `start_nest`
        self._known: dict[tuple[Node, Shape], Expr] = {}

    def start_nest(self) -> None:
        self._known.clear()
        self.sources.clear()

    def array(self, node: Node) -> Array | None:
        """Where the node's elements lie, if they need no computing."""
        if node not in self.arrays and node.op is ops.CONST and not ops.is_fill(node):
            data = node.attrs["value"]
            storage = Storage(node.dtype, data.size, "constant", data=data)
            self.arrays[node] = Array.packed(storage, node.shape)
        return self.arrays.get(node)

    def at(self, node: Node, index: Shape) -> Expr:
        key = node, index
        if key not in self._known:
            array = self.array(node)
            self._known[key] = self.exprs.load(array, index) if array else self._inline(node, index)
        return self._known[key]

    def _inline(self, node: Node, index: Shape) -> Expr:
        exprs, op, operands = self.exprs, node.op, node.operands
        if op is ops.VIEW:
            return self.at(operands[0], node.attrs["map"](index))
        if op is ops.CONST or op is ops.EMPTY:
            return exprs.constant(node.attrs.get("value", 0), node.dtype)
        self.sources[node.source] = None
        if isinstance(op, ew.Elementwise):
            return exprs.apply(op, *[self.at(x, index) for x in operands], dtype=node.dtype)
        if op is ops.IOTA or op is ops.SIZE:
            return exprs.index(index[0] if op is ops.IOTA else node.attrs["size"])
        if op is ops.ASSUME:
            return self.at(operands[0], index)
        if op is ops.RESHAPE:
            return self._reshaped(operands[0], node.shape, index)
        if op is ops.GATHER:
            base, *indices = operands
            point, rest = index[: indices[0].ndim], index[indices[0].ndim :]
            leading = (exprs.clamp(self.at(i, point), n) for i, n in zip(indices, base.shape))
            return self.at(base, (*leading, *rest))
        if op is ops.CONCAT:
            return self._in_one_part(node, index)
        return self._written_out(node, index)

    def _in_one_part(self, node: Node, index: Shape) -> Expr:
        axis, start = node.attrs["axis"], 0
        for part in node.operands[:-1]:
            end = start + part.type.shape[axis]
            if sizes.known_lt(index[axis], end):
                break
            if not sizes.known_le(end, index[axis]):
                raise Straddles(index[axis], end)
            start = end
        else:
            part = node.operands[-1]
        return self.at(part, (*index[:axis], index[axis] - start, *index[axis + 1 :]))

    def _reshaped(self, base: Node, shape: Shape, index: Shape) -> Expr:
        array = self.array(base)
        if array and array == Array.packed(array.storage, base.shape):
            return self.exprs.load(Array.packed(array.storage, shape), index)
        flat = Array.temporary(base.dtype, shape).offset(index)
        position: list[Size] = []
        for extent in reversed(base.shape[1:]):
            position.append(flat % extent)
            flat //= extent
        return self.at(base, (flat, *reversed(position))[: base.ndim])

    def _written_out(self, node: Node, index: Shape) -> Expr:
        """A short reduction or matmul, term by term."""
        domain, folded, combine, term = self.reduction(node)
        ranges: list[Iterable[Size]] = []
        kept = iter(index)
        for axis, extent in enumerate(domain):
            ranges.append(range(extent) if axis in folded else [next(kept)])  # type: ignore[arg-type]
        terms = [term(point) for point in itertools.product(*ranges)]
        if not terms or (node.op is ops.REDUCE and combine is ew.ADD):  # 0.0 + -0.0 is 0.0
            terms.insert(0, self.exprs.constant(combine.identity(node.dtype), node.dtype))  # type: ignore[misc]
        return reduce(lambda total, value: self.exprs.combine(combine, total, value), terms)

    def reduction(
        self, node: Node
    ) -> tuple[Shape, Sequence[int], ew.Elementwise, Callable[[Shape], Expr]]:
        """A reduction's or matmul's domain, folded axes, combining op, and term at each point."""
        if node.op is ops.REDUCE:
            (x,) = node.operands
            return x.shape, node.attrs["axes"], node.attrs["combine"], lambda at: self.at(x, at)
        a, b = node.operands

        def product(point: Shape) -> Expr:
            *batch, row, column, k = point
            left, right = self.at(a, (*batch, row, k)), self.at(b, (*batch, k, column))
            return self.exprs.apply(ew.MUL, left, right)

        return (*node.shape, a.shape[-1]), [node.ndim], ew.ADD, product
