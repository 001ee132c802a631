"""The text form of a graph."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from irjit.ir import ops, sizes
from irjit.ir.graph import Graph, Node
from irjit.ir.source import Failure
from irjit.ir.types import dtype_name

_COMMENT_COLUMN = 60
_SHOWN_BY_THE_TYPE = ("shape", "type", "types", "length", "dtype", "function")


def render(graph: Graph) -> str:
    return "\n".join(Printer().lines(graph, "graph", ""))


class Printer:
    """Numbers the nodes in the order in which it meets them."""

    def __init__(self) -> None:
        self.names: dict[Node, str] = {}
        self.taken: set[str] = set()

    def name(self, node: sizes.Variable) -> str:
        if not isinstance(node, Node):
            return node.name
        if ops.is_fill(node):
            return str(node.attrs["value"])
        if node not in self.names:
            given = node.attrs["name"] if node.op is ops.PARAM else ""
            fresh = given and given not in self.taken
            self.names[node] = f"%{given}" if fresh else f"%{given}{len(self.names)}"
            self.taken.add(given)
        return self.names[node]

    def size(self, size: sizes.Size) -> str:
        return sizes.render(size, self.name)

    def typed(self, node: Node) -> str:
        return f"{self.name(node)}: {node.type.render(self.size)}"

    def attribute(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            return " ".join(np.array2string(value, threshold=8, edgeitems=2).split())
        if isinstance(value, sizes.Dim):
            return self.size(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self.attribute, value))})"
        if isinstance(value, np.dtype):
            return dtype_name(value)
        if isinstance(value, Failure):
            return self.attribute(value.error)
        if hasattr(value, "render"):
            return value.render(self.size)
        return getattr(value, "__name__", None) or str(value)

    def statement(self, node: Node) -> str:
        parts = [self.name(x) for x in node.operands]
        for name, value in node.attrs.items():
            is_default = value is None or value is False
            if not (is_default or name in _SHOWN_BY_THE_TYPE or isinstance(value, Graph)):
                parts.append(f"{name}={self.attribute(value)}")
        targets = node.results if isinstance(node.type, tuple) else [node]
        assigned = f"{', '.join(map(self.typed, targets))} = " if targets else ""
        return f"{assigned}{node.op.name}({', '.join(parts)})"

    def lines(self, graph: Graph, title: str, indent: str) -> Iterator[str]:
        yield f"{indent}{title}({', '.join(map(self.typed, graph.params))}):"
        indent += "  "
        for node in graph.nodes:
            if node.op is ops.PARAM or node.op is ops.RESULT or ops.is_fill(node):
                continue
            line = indent + self.statement(node)
            if node.source is not None:
                place = f"{os.path.basename(node.source.file)}:{node.source.line}"
                line = f"{line:{_COMMENT_COLUMN}}  # {place}"
            yield line
            for name, body in node.attrs.items():
                if isinstance(body, Graph):
                    yield from self.lines(body, name, indent + "  ")
        yield f"{indent}return {', '.join(map(self.name, graph.results))}".rstrip()
