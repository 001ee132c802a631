"""Finds the kernel that computes each node, to draw the kernels as boxes."""

from __future__ import annotations

from collections.abc import Sequence

from irjit import pipeline
from irjit.codegen.target import Target
from irjit.ir import ops
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node, at_source
from irjit.ir.picture import Picture
from irjit.ir.sizes import estimate
from irjit.ir.source import Source
from irjit.reports.explain import Explanation
from irjit.reports.kernels import Call, Kernel


class _Numberer(Copier):
    """Kernels remember only source lines, so this gives each node its number as its line."""

    def __init__(self) -> None:
        super().__init__()
        self.originals: list[Node] = []

    def visit(self, node: Node) -> Node | Sequence[Node]:
        self.originals.append(node)
        with at_source(Source("", len(self.originals) - 1)):
            return super().visit(node)


def draw(optimized: Graph, target: Target) -> Picture:
    """A node that several kernels compute stands in the one with the most arithmetic."""
    numberer = _Numberer()
    explanation = Explanation(pipeline.lower(numberer.run(optimized), target))
    boxes: dict[Node, str] = {}
    busiest_first = sorted(explanation.kernels, key=lambda kernel: -estimate(kernel.flops))
    parts: list[Call | Kernel] = [*explanation.library_calls, *explanation.host_calls]
    for part in parts + busiest_first:
        for source in (source for source in part.sources if not source.file):
            boxes.setdefault(numberer.originals[source.line], explanation.title(part))
    for node in reversed(numberer.originals):
        if node.op is ops.VIEW and node not in boxes:  # it is no more than its users' indexing
            titles = {boxes.get(user) for user in node.graph.nx.successors(node)}
            if len(titles) == 1 and (title := titles.pop()):
                boxes[node] = title
    return Picture(optimized, boxes)
