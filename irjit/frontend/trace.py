"""The frontend's driver: from a function and its arguments to a graph and its interface."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from irjit.frontend import calling
from irjit.frontend.cell import observing
from irjit.frontend.history import History
from irjit.frontend.outside import Outside
from irjit.frontend.results import Results
from irjit.frontend.state import Plan, Restart, State
from irjit.ir.graph import Graph
from irjit.ir.interface import Argument, Interface

__all__ = ["History", "trace"]


class _Overloading:
    def call_back(self, function: Any, args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)


def trace(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], history: History
) -> tuple[Graph, Interface]:
    plan = Plan()
    while True:
        try:
            traced = _attempt(function, args, kwargs, history, plan)
        except Restart:
            continue
        history.finish(getattr(function, "__qualname__", type(function).__name__))
        return traced


def _attempt(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], history: History, plan: Plan
) -> tuple[Graph, Interface]:
    graph, state = Graph(), State(plan)
    outside = Outside(graph, history, state)
    with graph, observing(state), calling.running(_Overloading()):
        names = [*_positional_names(function, len(args)), *kwargs]
        given = enumerate(zip((*args, *kwargs.values()), names))
        values = [outside.read(value, Argument(k), name) for k, (value, name) in given]
        result = function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))
        results = Results(outside, result)
        graph.finish(results.nodes)
    array_guards, cleanups = outside.inputs.finish()
    guards = (*outside.guards, *array_guards, *outside.guards_apart())
    inputs = tuple(outside.inputs.inputs)
    return graph, Interface(
        len(args), tuple(kwargs), guards, inputs, results.result, results.effects, tuple(cleanups)
    )


def _positional_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"arg{k}" for k in range(len(names), count))][:count]
