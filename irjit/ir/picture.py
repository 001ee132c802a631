"""A graph as a Graphviz picture."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import graphviz

from irjit.ir import ops
from irjit.ir.graph import Graph, Node
from irjit.ir.text import Printer

MOST_NODES = 2000  # Graphviz needs minutes for more
_LONGEST_LABEL = 48
_NO_GRAPHVIZ = (
    "Pictures need Graphviz's `dot` program: `apt install graphviz`, `brew install graphviz` "
    "or `conda install graphviz`."
)
_FONT = {"fontname": "Helvetica", "fontsize": "10"}
_KERNEL_BOX = {"style": "filled,rounded", "fillcolor": "#e6f0fa", "color": "#6b9bd1"}
_BODY_BOX = {"style": "filled", "fillcolor": "#fffdf5", "color": "#b08a2e"}
_EDGE_OF_GRAPH = {"fillcolor": "#dff0d8"}
_FREE = {"color": "#bbbbbb", "fontcolor": "#666666"}


class PictureError(RuntimeError):
    """Graphviz is missing, or the graph is too large for it."""


class Picture:
    """Shows itself in a notebook. Nodes with one title in `boxes` share a box."""

    def __init__(self, graph: Graph, boxes: Mapping[Node, str] | None = None) -> None:
        self._graph, self._drawing = graph, _Drawing(graph, boxes or {})

    @property
    def dot(self) -> str:
        return self._drawing.root.source

    @functools.cached_property
    def svg(self) -> str:
        if (count := len(self._drawing.names)) > MOST_NODES:
            raise PictureError(f"A picture holds {MOST_NODES} nodes, and this graph has {count}.")
        try:
            return self._drawing.root.pipe(format="svg", encoding="utf-8", quiet=True)
        except graphviz.ExecutableNotFound:
            raise PictureError(_NO_GRAPHVIZ) from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.svg` file, or Graphviz's source to a `.dot` file."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".dot"):
            raise ValueError(f"a picture is saved as .svg or .dot, not as {os.fspath(path)!r}")
        Path(path).write_text(self.svg if suffix == ".svg" else self.dot, "utf-8")

    def __repr__(self) -> str:
        return str(self._graph)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg, "text/plain": repr(self)}
        except PictureError as error:
            return {"text/plain": f"{self!r}\n\n{error}"}


def _literal(*lines: str) -> str:
    """Graphviz would read backslashes, entities and angle brackets as markup."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    escaped = (graphviz.escape(line.replace("&", "&amp;")) for line in printable)
    return graphviz.nohtml("\\n".join(escaped))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


class _Drawing:
    def __init__(self, graph: Graph, boxes: Mapping[Node, str]) -> None:
        self.boxes, self.printer, self.serial = boxes, Printer(), itertools.count()
        self.names: dict[Node, str] = {}
        self.root = graphviz.Digraph(
            "irjit",
            graph_attr=_FONT | {"ranksep": "0.25", "nodesep": "0.2", "labeljust": "l"},
            node_attr=_FONT | {"shape": "box", "style": "filled,rounded", "fillcolor": "white"},
            edge_attr={"color": "#555555", "arrowsize": "0.6"},
        )
        self.root.node_attr.update(height="0.3", margin="0.08,0.04")
        self.root.graph_attr.update(nslimit="4", mclimit="0.5")  # bound the effort of the layout
        list(self.printer.lines(graph, "", ""))  # so that values are numbered as in the text
        self._fill(self.root, graph)
        for k, result in enumerate(graph.results):
            label = _literal(f"result {k}", self.printer.name(result))
            self.root.node(f"result{k}", label, **_EDGE_OF_GRAPH)
            self._edge(result, f"result{k}")

    def _box(self, title: str, look: Mapping[str, str]) -> graphviz.Digraph:
        box = graphviz.Digraph(f"cluster{next(self.serial)}")
        box.attr(label=_literal(title), tooltip=_literal(title), **look)
        return box

    def _fill(self, parent: graphviz.Digraph, graph: Graph) -> None:
        kernels: dict[str, graphviz.Digraph] = {}
        for node in graph.nodes:
            if node.op is ops.RESULT or ops.is_fill(node):
                continue
            title = None if node.bodies else self.boxes.get(node)
            if title and title not in kernels:
                kernels[title] = self._box(title, _KERNEL_BOX)
            self._node(kernels[title] if title else parent, node)
            self._connect(parent, node)
        for box in kernels.values():
            parent.subgraph(box)

    def _node(self, parent: graphviz.Digraph, node: Node) -> None:
        self.names[node] = f"n{len(self.names)}"
        values = node.results if isinstance(node.type, tuple) else [node]
        lines = [self.printer.typed(value) for value in values[:4]] + ["…"] * (len(values) > 4)
        notes = []
        if node.op is not ops.PARAM:
            details = [node.attrs.get("name"), node.attrs.get("combine")]
            if any(map(ops.is_fill, node.operands)):  # These have no box of their own.
                details.append(", ".join(map(self.printer.name, node.operands)))
            lines.insert(0, " ".join(map(str, [node.op.name, *filter(None, details)])))
            notes.append(self.printer.statement(node))
        if source := node.source:
            notes.insert(0, f"{source}  {linecache.getline(source.file, source.line).strip()}")
        look = _EDGE_OF_GRAPH if node.op is ops.PARAM else _FREE if node.op is ops.VIEW else {}
        # Graphviz unescapes a tooltip twice, so a backslash gives way to its wide twin.
        tooltip = _literal(*(line.replace("\\", "＼") for line in notes or lines))
        label = _literal(*map(_shortened, lines))
        parent.node(self.names[node], label, tooltip=tooltip, **look)

    def _connect(self, parent: graphviz.Digraph, node: Node) -> None:
        """A node with bodies stands for their results, and its operands go to their parameters."""
        name, operands = self.names[node], node.operands
        for role, body in node.attrs.items():
            if not isinstance(body, Graph):
                continue
            count = node.attrs.get("count")
            trips = "" if count is None else f", {self.printer.size(count)} trips"
            box = self._box(f"{node.op.name}: {role}{trips}", _BODY_BOX)
            self._fill(box, body)
            parent.subgraph(box)
            for operand, param in zip(node.operands[::-1], body.params[::-1]):
                self._edge(operand, self.names[param])
                operands = ()
            for result in dict.fromkeys(body.results):
                self._edge(result, name)
        for operand in dict.fromkeys(operands):
            self._edge(operand, name)

    def _edge(self, value: Node, user: str) -> None:
        maker = value.operands[0] if value.op is ops.RESULT else value
        if maker in self.names:
            self.root.edge(self.names[maker], user)
