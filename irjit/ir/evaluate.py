"""The reference evaluator: runs a graph node by node with NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from irjit.ir import ops, sizes
from irjit.ir.graph import Graph, Node
from irjit.ir.types import OBJECT


def evaluate(
    graph: Graph, arguments: Sequence[Any], kind: type[Evaluator] | None = None
) -> list[Any]:
    """Return a fresh array for each result. A `store` writes to its argument."""
    evaluator = (kind or Evaluator)(dict(zip(graph.params, arguments, strict=True)))
    values = [
        x if p.dtype == OBJECT else np.array(x, p.dtype) for p, x in zip(graph.params, arguments)
    ]
    with np.errstate(all="ignore"):
        return [np.array(result, order="C") for result in evaluator.run(graph, values)]


class Evaluator:
    def __init__(self, arguments: dict[Node, Any]) -> None:
        self.arguments = arguments
        self.values: dict[Node, Any] = {}

    def run(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        self.values.update(zip(graph.params, arguments))
        for node in graph.nodes:
            if node.op is ops.PARAM or node.op is ops.RESULT:
                continue
            value = self.apply(node, [self.values[x] for x in node.operands])
            several = isinstance(node.type, tuple)
            for result, part in (
                zip(node.results, value, strict=True) if several else [(node, value)]
            ):
                self.values[result] = np.asarray(part, result.dtype)
        return [self.values[result] for result in graph.results]

    def resolve(self, dim: sizes.Dim) -> sizes.Size:
        return sizes.substitute(dim, lambda v: int(self.values[v]) if v in self.values else None)

    def apply(self, node: Node, operands: list[Any]) -> Any:
        attrs = {name: sizes.map_sizes(value, self.resolve) for name, value in node.attrs.items()}
        if node.op is ops.LOOP:
            for index in itertools.count() if attrs["count"] is None else range(attrs["count"]):
                if attrs["conditional"] and not operands[0]:
                    break
                operands = self.run(attrs["body"], [np.asarray(index, np.int64), *operands])
            return operands
        if node.op is ops.COND:
            return self.run(attrs["then" if operands[0] else "otherwise"], [])
        if node.op is ops.CHECK:
            if not operands[0]:
                shown = [x[()] if isinstance(x, np.ndarray) else x for x in operands[1:]]
                raise attrs["failure"].exception(shown, node.source)
            return ()
        if node.op is ops.STORE:
            self.arguments[node.operands[0]][...] = operands[1]
            return ()
        if node.op.reference is None:  # an op that only wraps a body, such as a checkpoint
            return self.run(node.bodies[0], operands)
        return node.op.reference(*operands, **attrs)
