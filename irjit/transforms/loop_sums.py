"""Cheaper forms of the sums that a reverse loop builds up for the values that it captures."""

from __future__ import annotations

from collections.abc import Sequence

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.graph import Node, at_source, size_nodes
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Size, estimate
from irjit.transforms.loop_builder import LoopBuilder
from irjit.transforms.maps import covering_order, swept, with_batch_axis
from irjit.transforms.rules import is_zero
from irjit.transforms.structural_rules import sum_over

_SMALLEST_MOVED_PRODUCT = 256  # elements; a smaller sum stays in registers


class LoopSums:
    """Two rewrites of the accumulating carries of a loop that is still being built.

    A sum to which each trip adds a part of its own is written once, without zeros. A sum of
    matrix products becomes one long product after the loop, of the stacked factors.
    """

    def __init__(self, loop: LoopBuilder) -> None:
        assert loop.count is not None
        self.loop, self.trips = loop, sizes.maximum(loop.count, 0)
        self.step: Size = loop.count - 1 - loop.index.dim
        self.stacks: dict[Node, tuple[Node, IndexMap]] = {}  # a carry, and its view by trip
        self.products: dict[Node, list[Node]] = {}

    def move_out(self, carries: Sequence[Node]) -> None:
        """Rewrite what can be. The loop's body is the open graph."""
        for carry in carries:
            self._write_once(carry)
        for carry in carries:
            links = self._links(carry)
            if links and all(map(self._adds_a_large_product, links)):
                self.products[carry] = links
                self.loop.set(carry, carry)
                for factor in (x for link in links for x in link.operands[1].operands):
                    self._keep(factor)

    def final(self, carry: Node) -> Node:
        """The finished sum. The loop has been closed."""
        if carry not in self.products:
            return self.loop.final(carry)
        running = self.loop.inits[carry]
        for link in self.products[carry]:
            with at_source(link.source):
                term = sum_over(ops.MATMUL(*map(self._all_trips, link.operands[1].operands)), [0])
                if link.op is ops.UPDATE:
                    running = build.update(running, link.attrs["map"], term, ew.ADD)
                else:
                    running = term if is_zero(running) else running + term
        return running

    def _varies(self, node: Node) -> bool:
        return node.graph is self.loop.body

    def _links(self, carry: Node) -> list[Node]:
        """The additions that lead from `carry` to its next value, if nothing else does."""
        links, node = [], self.loop.nexts[carry]
        while node.op is ew.ADD or (node.op is ops.UPDATE and node.attrs["combine"] is ew.ADD):
            links.append(node)
            node = node.operands[0]
        return links if node is carry else []

    def _by_trip(self, map: IndexMap) -> IndexMap | None:
        """What `map` views on each trip, in the order of the forward loop."""
        places = swept(map, self.loop.index, self.trips, self._varies)
        return places and places.slice(0, self.trips - 1, self.trips, -1)

    def _write_once(self, carry: Node) -> None:
        links = self._links(carry)
        if len(links) != 1 or links[0].op is not ops.UPDATE or not is_zero(self.loop.inits[carry]):
            return
        map, value = links[0].attrs["map"], links[0].operands[1]
        places = self._by_trip(map)
        if places is None or not places.is_injective:
            return
        if covering_order(places, carry.shape) is not None:
            with self.loop.outside:
                self.loop.inits[carry] = ops.EMPTY(type=carry.type)
        with at_source(links[0].source):
            self.loop.set(carry, build.update(carry, map, value))
        self.stacks[value] = (carry, places)

    def _adds_a_large_product(self, link: Node) -> bool:
        product = link.operands[1]
        if product.op is not ops.MATMUL:
            return False
        types = (link.attrs.get("map"), *(x.type for x in product.operands))
        if any(map(self._varies, size_nodes(types))):
            return False
        factors = sum(estimate(x.type.size) for x in product.operands)
        size = estimate(product.type.size)
        # With long factors the product is already efficient, and stacking them would cost more.
        return size >= _SMALLEST_MOVED_PRODUCT and factors <= 4 * size

    def _keep(self, factor: Node) -> None:
        """Stack `factor`, or what it is a view of, unless all its values lie outside the loop."""
        if not self._varies(factor):
            return
        if factor.op is ops.VIEW:
            base, map = factor.operands[0], factor.attrs["map"]
            if not self._varies(base) and self._by_trip(map) is not None:
                return
            if self._rearranges(factor):
                factor = base
        if factor not in self.stacks:
            carry = self.loop.stack(factor, self.step)
            self.stacks[factor] = (carry, IndexMap.identity(carry.shape))

    def _rearranges(self, view: Node) -> bool:
        base = view.operands[0]
        is_steady = not any(map(self._varies, size_nodes((view.attrs["map"], base.type))))
        return is_steady and self._varies(base) and base.type.size == view.type.size

    def _all_trips(self, factor: Node) -> Node:
        if not self._varies(factor):
            return build.broadcast(factor, (self.trips, *factor.shape))
        if factor in self.stacks:
            carry, places = self.stacks[factor]
            return build.view(self.loop.final(carry), places)
        base, map = factor.operands[0], factor.attrs["map"]
        if self._varies(base):
            return build.view(self._all_trips(base), with_batch_axis(map, self.trips, 0, 0))
        return build.view(base, self._by_trip(map))  # type: ignore[arg-type]
