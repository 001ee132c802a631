"""Strings and exceptions that hold run-time values. They are put together when they are used."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from irjit.frontend import host, pytree
from irjit.frontend.numpy.convert import copied
from irjit.frontend.tracer import Tracer
from irjit.frontend.values import Deferred

if TYPE_CHECKING:
    from irjit.frontend.python.interpreter import Interpreter

_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def later(run: Interpreter, kind: type, function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, of type `kind`: now if the arguments are constants, or else deferred."""
    if host.is_constant(run.outside, args):
        return run.perform(function, *args)

    def as_it_is_now(leaf: Any) -> Any:
        return copied(leaf) if type(leaf) is Tracer else leaf

    return Deferred(kind, function, run.adopt(pytree.tree_map(as_it_is_now, run.opened(args))))


def concatenate(*parts: str) -> str:
    return "".join(parts)


def formatted(value: Any, conversion: int, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value, spec)


def applied(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
