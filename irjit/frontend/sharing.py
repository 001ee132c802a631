"""One result for values that are computed alike, so that equal sizes are equal in form too.

`x[x > 0]` written twice, or `a[p[i]:]` beside `b[p[i]:]`, then needs no run-time broadcast.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from irjit.ir import ops
from irjit.ir.elementwise import Elementwise
from irjit.ir.graph import Graph, Node, current_graph

T = TypeVar("T")

_REMEMBERED = 32  # results in each graph
_DEPTH = 6  # how far back two values are compared


def shared(purpose: Hashable, node: Node, make: Callable[[], T]) -> T:
    """`make()`, unless it was lately made in scope for this purpose and an equal node."""
    graph: Graph | None = current_graph()
    while graph is not None:
        for known_purpose, known_node, result in _recent(graph):
            if known_purpose == purpose and _same_value(known_node, node, _DEPTH):
                return result
        graph = graph.parent
    result = make()
    _recent(current_graph()).appendleft((purpose, node, result))
    return result


def _recent(graph: Graph) -> collections.deque[Any]:
    # Kept on the graph itself: a table outside it would keep it alive through these nodes.
    return vars(graph).setdefault("recently_shared", collections.deque(maxlen=_REMEMBERED))


def _same_value(a: Node, b: Node, depth: int) -> bool:
    if a is b:
        return True
    if not depth or a.op is not b.op or a.type != b.type:
        return False
    if ops.is_fill(a) and ops.is_fill(b):
        return a.attrs["value"].tobytes() == b.attrs["value"].tobytes()
    is_plain = isinstance(a.op, Elementwise) or a.op in (ops.VIEW, ops.RESHAPE, ops.SIZE)
    pairs = zip(a.operands, b.operands)
    return is_plain and a.attrs == b.attrs and all(_same_value(x, y, depth - 1) for x, y in pairs)
