"""Building a loop whose carries are found while its body is written."""

from __future__ import annotations

from irjit.ir import build, ops, sizes
from irjit.ir.graph import Node, current_graph
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Dim, Size
from irjit.ir.types import INDEX, ArrayType


class LoopBuilder:
    """Add carries at any time, `set` their next values inside `with body:`, then `finish`."""

    def __init__(self, count: Size | None, conditional: bool = False) -> None:
        self.count, self.conditional = count, conditional
        self.outside = current_graph()
        self.body, self.index = build.loop_body(count)
        self.inits: dict[Node, Node] = {}
        self.nexts: dict[Node, Node] = {}
        self._finals: dict[Node, Node] = {}
        self._lengths: dict[Node, dict[int, Node]] = {}

    def adopt(self, param: Node, init: Node) -> Node:
        """Make the newest parameter of `body` a carry. Unless it is `set`, it never changes."""
        self.inits[param], self.nexts[param] = init, param
        return param

    def carry(self, init: Node) -> Node:
        return self.adopt(self.body.param(init.type), init)

    def size_carry(self, init: Size) -> Node:
        with self.outside:
            start = build.size_value(init)
        return self.adopt(self.body.param(ArrayType(INDEX), "n", bounds=sizes.SIZE_BOUNDS), start)

    def resizing_carry(self, init: Node) -> Node:
        """A carry whose run-time sizes may change from trip to trip."""
        lengths = {k: self.size_carry(n) for k, n in enumerate(init.shape) if isinstance(n, Dim)}
        shape = tuple(lengths[k].dim if k in lengths else n for k, n in enumerate(init.shape))
        carry = self.adopt(self.body.param(ArrayType(init.dtype, shape)), init)
        self._lengths[carry] = lengths
        return carry

    def set(self, carry: Node, value: Node) -> None:
        self.nexts[carry] = value
        for axis, length in self._lengths.get(carry, {}).items():
            self.nexts[length] = build.size_value(value.shape[axis])

    def stack(self, value: Node, row: Size) -> Node:
        """A carry with one row for each trip, of which this trip writes `value` to `row`."""
        assert self.count is not None
        shape = (sizes.maximum(self.count, 0), *value.shape)
        with self.outside:
            carry = self.carry(ops.EMPTY(type=ArrayType(value.dtype, shape)))
        self.set(carry, build.update(carry, IndexMap.identity(shape).pick(0, row), value))
        return carry

    def finish(self) -> None:
        self.body.finish(self.nexts.values())
        attrs = {"body": self.body, "count": self.count, "conditional": self.conditional}
        self._finals = dict(zip(self.inits, ops.LOOP(*self.inits.values(), **attrs).results))

    def final(self, carry: Node) -> Node:
        return self._finals[carry]
