"""The nodes that pass from two paths to where they meet: a branch's results or a loop's carries."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from irjit.frontend.state import Location
from irjit.ir import build, ops, sizes
from irjit.ir.graph import Graph, Node, current_graph
from irjit.ir.sizes import Bounds, Dim, Size
from irjit.ir.types import INDEX, ArrayType, DType


@dataclass(eq=False)
class Side:
    """A path, whose writes have been undone. Its values may use the nodes of `graph`."""

    graph: Graph
    written: dict[Location, Any] = field(default_factory=dict)

    def read(self, location: Location) -> Any:
        return self.written[location] if location in self.written else location.get()


@dataclass(eq=False)
class Slot:
    number: int
    dtype: DType
    shape: tuple[Size | Slot, ...]
    makers: Sequence[Callable[[], Node] | None]  # None for a side that has no such value
    bounds: Bounds | None = None
    is_size: bool = False


@dataclass
class Trips:
    """The loop that the sides belong to. They are its entry and the end of its body."""

    index: Node
    count: Size | None  # None if it may stop early
    is_first_pass: bool


@dataclass
class Arrival:
    """Where the values are needed. `nodes` has one for each slot."""

    nodes: list[Node]
    trip: Size | None = None  # how many trips are over, if that is known
    only: int | None = None  # the one side that can have led here
    is_after: bool = True  # or else at the head of a loop's body
    made: dict[Any, Any] = field(default_factory=dict)

    def size(self, size: Size | Slot) -> Size:
        if not isinstance(size, Slot):
            return size
        if size not in self.made:
            node = self.nodes[size.number]
            bounds = sizes.SIZE_BOUNDS if size.is_size else size.bounds
            if bounds and node.op is not ops.CONST and node.bounds == (None, None):
                node = ops.ASSUME(node, bounds=bounds)
            self.made[size] = ops.as_size(node)
        return self.made[size]


class Slots:
    def __init__(self, sides: Sequence[Side], trips: Trips | None) -> None:
        self.sides, self.trips = sides, trips
        self.all: list[Slot] = []
        self.form: list[Any] = []  # Two passes over a loop agree if this does.
        self._shared: dict[Hashable, Slot] = {}
        self._outer: set[Graph] = set()
        graph: Graph | None = current_graph()
        while graph is not None:
            self._outer.add(graph)
            graph = graph.parent

    def is_outer(self, value: Size | Node) -> bool:
        """Whether it exists before the paths part."""
        nodes: Any = [value] if isinstance(value, Node) else sizes.variables(value)
        return all(node.graph in self._outer for node in nodes)

    def add(
        self,
        dtype: DType,
        makers: Sequence[Callable[[], Node] | None],
        shape: tuple[Size | Slot, ...] = (),
        key: Hashable = None,
    ) -> Slot:
        """A new slot, or the one that has this `key`."""
        slot = self._shared.get(key)
        if slot is None:
            slot = Slot(len(self.all), dtype, shape, makers)
            self.all.append(slot)
            if key is not None:
                self._shared[key] = slot
        self.form.append((slot.number, dtype, [_described(size) for size in shape]))
        return slot

    def integer(self, values: Sequence[Size | None], *, is_size: bool = False) -> Size | Slot:
        present = [value for value in values if value is not None]
        if all(value == present[0] for value in present) and self.is_outer(present[0]):
            self.form.append(present[0])
            return present[0]
        makers = [None if n is None else lambda n=n: build.size_value(n) for n in values]
        slot = self.add(INDEX, makers, key=tuple(values))
        slot.is_size |= is_size
        filled = [0 if value is None else value for value in values]
        low = min(map(sizes.lowest, filled))
        if self.trips is not None:
            slot.bounds = (0, None) if low >= 0 else None
        else:
            ends = [
                int(x) if math.isfinite(x) else None for x in (low, max(map(sizes.highest, filled)))
            ]
            slot.bounds = None if ends == [None, None] else (ends[0], ends[1])
        self.form.append(sizes.SIZE_BOUNDS if slot.is_size else slot.bounds)
        return slot

    def shape(self, shapes: Sequence[sizes.Shape | None]) -> tuple[Size | Slot, ...]:
        rank = next(len(shape) for shape in shapes if shape is not None)
        columns = ([shape and shape[axis] for shape in shapes] for axis in range(rank))
        return tuple(self.integer(column, is_size=True) for column in columns)  # type: ignore[arg-type]

    def step(self, values: Sequence[Size | None]) -> Size | None:
        """How much an integer grows with every trip. The first pass guesses; later ones prove."""
        if self.trips is None or values[0] is None or values[1] is None:
            return None
        growth, index = values[1] - values[0], self.trips.index
        step = sizes.slope(growth, index)
        if step == 0 and self.trips.is_first_pass:
            step = growth
        elif step is None or growth != step * (index.dim + 1):
            return None
        return step if step != 0 and self.is_outer(step) else None

    def nodes(self, side: int) -> list[Node]:
        """What one side gives to each slot."""
        nodes: list[Node] = []
        with self.sides[side].graph:
            for slot in self.all:
                maker = slot.makers[side]
                if maker is not None:
                    nodes.append(maker())
                else:
                    type = _type_of(slot, nodes)
                    nodes.append(ops.EMPTY(type=type) if slot.shape else build.zeros(type))
        return nodes

    def add_params(self, body: Graph, params: list[Node]) -> None:
        """Extend `params` until it has one for each slot."""
        for slot in self.all[len(params) :]:
            bounds = sizes.SIZE_BOUNDS if slot.is_size else slot.bounds
            params.append(body.param(_type_of(slot, params), bounds=bounds))


def _type_of(slot: Slot, nodes: Sequence[Node]) -> ArrayType:
    shape = (ops.as_size(nodes[n.number]) if isinstance(n, Slot) else n for n in slot.shape)
    return ArrayType(slot.dtype, tuple(shape))


def _described(size: Size | Slot) -> int | Dim | str:
    return f"slot {size.number}" if isinstance(size, Slot) else size
