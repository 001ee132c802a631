"""Copying nodes into the open graph: the base of every pass and transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irjit.ir import build, ops, sizes
from irjit.ir.graph import Graph, Node, at_source, nested_graph
from irjit.ir.sizes import Dim, Size


class Copier:
    """Maps old nodes to new ones. A node that it has not copied stands for itself.

    Subclasses override `visit`, which returns a node's replacement, or a sequence of them for
    a node with several results.
    """

    def __init__(self) -> None:
        self.copies: dict[Node, Node] = {}

    def __getitem__(self, node: Node) -> Node:
        return self.copies.get(node, node)

    def sizes(self, value: Any) -> Any:
        """`value` (a size, shape, type or index map) in terms of the new nodes."""
        return sizes.map_sizes(value, self._size)

    def _size(self, dim: Dim) -> Size:
        copies = self.copies
        return sizes.substitute(dim, lambda v: ops.as_size(copies[v]) if v in copies else None)

    def attrs(self, node: Node) -> dict[str, Any]:
        return {
            name: self.body(value) if isinstance(value, Graph) else self.sizes(value)
            for name, value in node.attrs.items()
        }

    def visit(self, node: Node) -> Node | Sequence[Node]:
        operands = [self[x] for x in node.operands]
        if node.op is ops.COND:  # Sizes on which the branches agreed may now differ in form.
            then, otherwise = node.bodies
            return build.cond(
                operands[0], lambda: self.inline(then), lambda: self.inline(otherwise)
            )
        new = node.op(*operands, **self.attrs(node))
        return new.results if isinstance(new.type, tuple) else new

    def copy(self, node: Node) -> None:
        if node.op is ops.PARAM or node.op is ops.RESULT:
            return
        with at_source(node.source):
            new = self.visit(node)
        if isinstance(new, Node):
            self.copies[node] = new
        else:
            self.copies.update(zip(node.results, new))

    def inline(self, graph: Graph, arguments: Sequence[Node] = ()) -> list[Node]:
        """Copy `graph` into the open graph, on `arguments`, and return its results."""
        self.copies.update(zip(graph.params, arguments, strict=True))
        for node in graph.nodes:
            self.copy(node)
        return [self[result] for result in graph.results]

    def param(self, old: Node, into: Graph) -> Node:
        with at_source(old.source):
            self.copies[old] = into.param(**self.attrs(old))
        return self.copies[old]

    def into(self, graph: Graph, new: Graph) -> Graph:
        with new:
            return new.finish(self.inline(graph, [self.param(p, new) for p in graph.params]))

    def body(self, graph: Graph) -> Graph:
        return self.into(graph, nested_graph())

    def run(self, graph: Graph) -> Graph:
        """Copy a whole top-level graph."""
        return self.into(graph, Graph())
