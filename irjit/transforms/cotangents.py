"""Summing the contributions to each value's cotangent, in place where they are partial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from irjit.ir import build, ops, sizes
from irjit.ir import elementwise as ew
from irjit.ir.graph import Node
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Shape, Size
from irjit.ir.types import ArrayType
from irjit.transforms.rules import Tangent, plus


@dataclass(frozen=True)
class Slice:
    """A contribution to the part of an array that `map` views."""

    map: IndexMap
    value: Node


@dataclass(frozen=True)
class Scattered:
    """A contribution to the elements at `indices`."""

    indices: tuple[Node, ...]
    value: Node


Contribution: TypeAlias = Node | Slice | Scattered | None


class Cotangents:
    """The running cotangents of the nodes of one graph, and of the nodes that it captures.

    Partial contributions wait until the sum is needed, so that they land on the whole ones.
    """

    def __init__(self, type_of: Callable[[Node], ArrayType]) -> None:
        self.type_of = type_of
        self.whole: dict[Node, Node] = {}
        self.slices: dict[Node, dict[IndexMap, Node]] = defaultdict(dict)
        self.scattered: dict[Node, list[Scattered]] = defaultdict(list)

    def add(self, node: Node, part: Contribution) -> None:
        if isinstance(part, Slice):
            earlier = self.slices[node].get(part.map)
            self.slices[node][part.map] = (
                part.value if earlier is None else plus(earlier, part.value)
            )
        elif isinstance(part, Scattered):
            self.scattered[node].append(part)
        elif part is not None:
            self.whole[node] = plus(self.whole[node], part) if node in self.whole else part

    def take(self, node: Node) -> Tangent:
        """The sum so far. It is then forgotten."""
        running = self.whole.pop(node, None)
        slices, scattered = self.slices.pop(node, {}), self.scattered.pop(node, [])
        if not slices and not scattered:
            return running
        type = self.type_of(node)
        if running is None and node.op is ops.RESHAPE and node.operands[0] in self.whole:
            # The same elements under another shape: borrow that sum, and hand it back later.
            running = build.reshape(self.whole.pop(node.operands[0]), type.shape)
        if running is None and (running := _joined(slices, type)) is not None:
            slices = {}
        if running is None:
            running = build.zeros(type)
        for map, value in slices.items():
            running = build.update(running, map, value, ew.ADD)
        for part in scattered:
            running = ops.SCATTER(running, part.value, *part.indices, combine=ew.ADD)
        return running


def _joined(slices: dict[IndexMap, Node], type: ArrayType) -> Node | None:
    """The slices side by side with zeros between, if they are separate bands along one axis."""
    for axis in range(len(type.shape) if len(slices) > 1 else 0):
        bands = [_band(map, type.shape, axis) for map in slices]
        if any(band is None for band in bands):
            continue
        pairs = [(band, value) for band, value in zip(bands, slices.values()) if band is not None]
        pairs.sort(key=lambda pair: sizes.lowest(pair[0][0]))
        pieces: list[tuple[Size, Tangent]] = []
        end: Size = 0
        for (start, length), value in pairs:
            pieces += [(start - end, None), (length, value)]
            end = start + length
        pieces.append((type.shape[axis] - end, None))
        if all(value is not None or sizes.known_le(0, length) for length, value in pieces):
            parts = [_piece(type, axis, length, value) for length, value in pieces if length != 0]
            return build.concat(parts, axis) if parts else None
    return None


def _piece(type: ArrayType, axis: int, length: Size, value: Tangent) -> Node:
    shape = (*type.shape[:axis], length, *type.shape[axis + 1 :])
    return build.full(0, shape, type.dtype) if value is None else build.reshape(value, shape)


def _band(map: IndexMap, shape: Shape, axis: int) -> tuple[Size, Size] | None:
    """The start and length along `axis`, if `map` is such a range and whole on the other axes."""
    walking = [n for n, step in zip(map.shape, map.steps) if step[axis] != 0]
    start, length = map.offsets[axis], walking[0] if walking else 1
    band = IndexMap.identity(shape).slice(axis, start, length)
    return (start, length) if squeezed(band) == squeezed(map) else None


def squeezed(map: IndexMap) -> IndexMap:
    return map.transpose([k for k, n in enumerate(map.shape) if n != 1])
