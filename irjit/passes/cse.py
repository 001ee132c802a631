"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from irjit.ir.graph import Node


class ShareSubexpressions:
    """A rule that gives the equal node already in scope. It must be the last to see a node."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, Node] = {}

    def __call__(self, node: Node) -> Node | None:
        if node.effect or node.bodies:
            return None
        key = (node.op, node.operands, *map(_key, node.attrs.values()))
        found = self._seen.get(key)
        if found is not None and found.graph.encloses(node.graph):
            return found
        self._seen[key] = node
        return None


def _key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value if isinstance(value, Hashable) else id(value)
