"""`debug_nans`: evaluate a graph with NumPy, and keep track of where each NaN came from."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from irjit import config
from irjit.codegen.abi import NativeCode
from irjit.ir import ops
from irjit.ir.evaluate import Evaluator, evaluate
from irjit.ir.graph import Graph, Node
from irjit.ir.source import Failure
from irjit.runtime.evaluated import evaluated

_GIVEN = "given"  # as an origin: the NaN was in an argument or a constant, so nothing made it
Origin = Node | str | None


def debug_nans(enabled: bool = True) -> AbstractContextManager[config.Settings]:
    """Inside this block, a jitted call that gives out a NaN of its own making raises.

    The `FloatingPointError` names the line that made it. A NaN that `np.where` or the like
    discards is no error. Calls run at about NumPy's speed.
    """
    return config.override(debug_nans=enabled)


def tracking_code(graph: Graph) -> NativeCode:
    return evaluated(graph, lambda *arguments: evaluate(graph, arguments, _NanTracker))


def _has_nan(value: np.ndarray) -> bool:
    return value.dtype.kind in "fc" and bool(np.isnan(value).any())


class _NanTracker(Evaluator):
    def __init__(self, arguments: dict[Node, Any]) -> None:
        super().__init__(arguments)
        self.origins: dict[Node, Origin] = {}
        self._handed_on: list[Origin] = []  # those of the values that enter or leave a body

    def run(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        incoming = [None] * (len(graph.params) - len(self._handed_on)) + self._handed_on
        for param, value, origin in zip(graph.params, arguments, incoming[-len(arguments) :]):
            self.origins[param] = (origin or _GIVEN) if _has_nan(np.asarray(value)) else None
        results = super().run(graph, arguments)
        self._handed_on = [self.origins.get(result) for result in graph.results]
        if graph.parent is None:
            _refuse(self._handed_on)
        return results

    def apply(self, node: Node, operands: list[Any]) -> Any:
        inherited = self._handed_on = [self.origins.get(x) for x in node.operands]
        if node.op is ops.STORE:
            _refuse(inherited[1:])
        value = super().apply(node, operands)
        if node.bodies:
            self.origins.update(zip(node.results, self._handed_on))
            return value
        made = [x for x in inherited if isinstance(x, Node)]
        origin = made[0] if made else _GIVEN if any(inherited) or not operands else node
        for result, part in zip(node.results, value) if node.results else [(node, value)]:
            self.origins[result] = origin if _has_nan(np.asarray(part)) else None
        return value


def _refuse(origins: list[Origin]) -> None:
    made = [origin for origin in origins if isinstance(origin, Node)]
    if made:
        first = min(made, key=lambda node: node.key)
        failure = Failure(FloatingPointError, "{} made a NaN from values that had none")
        raise failure.exception([first.op.name], first.source)
