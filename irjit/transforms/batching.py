"""Batching: one graph that does the work of a graph for many examples at once.

Where examples take different paths, all take every path under a mask. Where that cannot work
or would be slow (shapes that differ, effects, writes under a mask), a loop runs the examples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node, nested_graph, size_nodes
from irjit.ir.sizes import Dim, Shape, Size, estimate
from irjit.ir.types import ArrayType
from irjit.transforms.batching_control import batch_check, batch_cond, batch_loop
from irjit.transforms.batching_rules import RULES, Batch, batch_elementwise
from irjit.transforms.dependence import controls, dependent_nodes
from irjit.transforms.loop_builder import LoopBuilder
from irjit.transforms.rules import BATCHERS, refusal, results_of
from irjit.transforms.wrappers import CHECKPOINT, CUSTOM_JVP, CUSTOM_VJP

_LARGEST_MASKED_WRITE = 64  # elements; under a mask, a write costs a pass over its whole array
_TERMS = {"//": ew.FLOOR_DIV, "%": ew.MOD, "min": ew.MINIMUM, "max": ew.MAXIMUM}


def vmap(
    graph: Graph, arguments: Sequence[Node], axes: Sequence[int | None], size: Size
) -> list[Batch]:
    """Add `graph` to the open graph, for `size` examples that lie along `axes` of `arguments`."""
    given = {p: Batch(x, axis) for p, x, axis in zip(graph.params, arguments, axes, strict=True)}
    varying = dependent_nodes(graph, [p for p in graph.params if given[p].axis is not None])
    if any(_needs_a_loop(node, varying) for node in graph.walk()):
        return _one_by_one(graph.nodes, given, graph.results, size)
    batcher = Batcher(varying, size)
    for param, batch in given.items():
        batcher.bind(param, batch)
    return batcher.run_body(graph)


def _needs_a_loop(node: Node, varying: set[Node]) -> bool:
    if node.op.effect and node.op is not ops.CHECK:
        return True
    if not isinstance(node.type, tuple) and not varying.isdisjoint(size_nodes(node.type)):
        return True
    if varying.isdisjoint(controls(node)):
        return False
    writes = (x for body in node.bodies for x in body.walk() if x.op in (ops.UPDATE, ops.SCATTER))
    return any(estimate(x.type.size) > _LARGEST_MASKED_WRITE for x in writes)


def _one_by_one(
    nodes: Sequence[Node], given: dict[Node, Batch], results: Sequence[Node], size: Size
) -> list[Batch]:
    loop, copier = LoopBuilder(size), Copier()
    with loop.body:
        for old, (value, axis) in given.items():
            copier.copies[old] = value if axis is None else build.pick(value, axis, loop.index.dim)
        for node in nodes:
            copier.copy(node)
        values = [copier[result] for result in results]
        if any(x.graph is loop.body for value in values for x in size_nodes(value.type)):
            raise refusal(
                "the shape of a result of the mapped function differs from example to example",
                "Pad it to a fixed shape, or use np.where in place of a boolean index.",
            )
        stacks = [loop.stack(value, loop.index.dim) for value in values]
    loop.finish()
    return [Batch(loop.final(stack), 0) for stack in stacks]


class Batcher(Copier):
    """The copy of a `varying` node has one more axis, which `axes` gives."""

    def __init__(self, varying: set[Node], size: Size) -> None:
        super().__init__()
        self.varying, self.size = varying, size
        self.axes: dict[Node, int | None] = {}
        self.mask: Node | None = None  # the examples that really run the current body

    def batch(self, old: Node) -> Batch:
        return Batch(self[old], self.axes.get(old))

    def bind(self, old: Node, batch: Batch) -> None:
        if batch.axis is None and old in self.varying:
            batch = Batch(batch.along(0, self.size), 0)
        self.copies[old], self.axes[old] = batch

    def at(self, old: Node, axis: int = 0) -> Node:
        return self.batch(old).along(axis, self.size)

    def spread(self, per_example: Node, shape: Shape, axis: int = 0) -> Node:
        """One scalar for each example, repeated to a `shape` that has the examples on `axis`."""
        return build.expand(per_example, shape, set(range(len(shape))) - {axis})

    def varies(self, value: Any) -> bool:
        """Whether any size in `value` differs between examples."""
        return not self.varying.isdisjoint(size_nodes(value))

    def size_values(self, size: Size) -> Node:
        """The value of an old `Size` for each example."""
        if not self.varies(size):
            return build.broadcast(build.size_value(self.sizes(size)), (self.size,))
        assert isinstance(size, Dim)
        terms = []
        for monomial, scale in sizes.sorted_terms(size):
            factors = [self._variable(v) for v in monomial]
            factors += [self.size_values(scale)] if scale != 1 or not factors else []
            terms.append(math.prod(factors[1:], start=factors[0]))
        return sum(terms[1:], terms[0])

    def _variable(self, variable: Any) -> Node:
        if isinstance(variable, sizes.Term):
            return _TERMS[variable.name](*map(self.size_values, (variable.left, variable.right)))
        return self.at(variable)

    def run_body(self, body: Graph) -> list[Batch]:
        """Copy a body whose parameters are bound."""
        for node in body.nodes:
            self.copy(node)
        return [self.batch(result) for result in body.results]

    def visit(self, node: Node) -> Node | Sequence[Node]:
        if node not in self.varying:
            return super().visit(node)
        found = self._batched(node)
        for old, batch in zip(results_of(node), found, strict=True):
            self.bind(old, batch)
        return [self[x] for x in node.results] if isinstance(node.type, tuple) else self[node]

    def _batched(self, node: Node) -> Sequence[Batch]:
        op = node.op
        if op in _WITH_SEVERAL_RESULTS:
            return _WITH_SEVERAL_RESULTS[op](self, node)
        if isinstance(op, ew.Elementwise) or op in RULES:
            return [RULES.get(op, batch_elementwise)(self, node)]
        if op in BATCHERS and not self.varies(tuple(node.attrs.values())):
            batched = [x in self.varying for x in node.operands]
            operands = [self.at(x) if x in self.varying else self[x] for x in node.operands]
            found = BATCHERS[op](op, operands, batched, self.size, **self.attrs(node))
            if found is not NotImplemented:
                return [Batch(x, 0) for x in ([found] if isinstance(found, Node) else found)]
        given = {x: self.batch(x) for x in node.inputs}
        return _one_by_one([node], given, results_of(node), self.size)


def _batch_wrapper(batcher: Batcher, node: Node) -> list[Batch]:
    """Batch each body alike, with the examples first in all that goes in and comes out."""

    def batched(old: Graph) -> Graph:
        with nested_graph() as body:
            for param in old.params:
                shape = (batcher.size, *batcher.sizes(param.shape))
                batcher.bind(param, Batch(body.param(ArrayType(param.dtype, shape)), 0))
            found = batcher.run_body(old)
            return body.finish(
                x.along(0, batcher.size) if is_custom or x.axis is not None else x.node
                for x in found
            )

    is_custom = node.op is not CHECKPOINT
    attrs = {name: batched(x) if isinstance(x, Graph) else x for name, x in node.attrs.items()}
    results = node.op(*map(batcher.at, node.operands), **attrs).results
    return [
        Batch(x, 0 if old in batcher.varying else None) for x, old in zip(results, node.results)
    ]


_WITH_SEVERAL_RESULTS = {
    ops.LOOP: batch_loop,
    ops.COND: batch_cond,
    ops.CHECK: batch_check,
    **dict.fromkeys((CHECKPOINT, CUSTOM_JVP, CUSTOM_VJP), _batch_wrapper),
}
