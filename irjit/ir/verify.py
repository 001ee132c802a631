"""The verifier: checks that a graph is well formed."""

from __future__ import annotations

from irjit.ir.graph import Graph, Node
from irjit.ir.ops import PARAM, require


def verify(graph: Graph) -> None:
    """Raise `IRError` if a node is used before it exists or outside its scope.

    Types need no second look: a node cannot be made without passing its op's type rule.
    """
    _verify(graph, set())


def _verify(graph: Graph, visible: set[Node]) -> None:
    nodes = graph.nodes
    require(graph.params == [n for n in nodes if n.op is PARAM], "parameters are listed in order")
    for node in nodes:
        require(node.graph is graph, "a node belongs to one graph", node)
        for used in node.inputs:
            require(used in visible, "a node uses only earlier nodes in scope", node, used)
            require(used.graph is not graph or graph.nx.has_edge(used, node), "no edge", node)
        for body in node.bodies:
            _verify(body, visible)
        visible.add(node)
    for result in graph.results:
        require(result in visible, "a result is in scope", result)
    visible.difference_update(nodes)
