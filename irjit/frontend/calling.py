"""How irjit's own functions meet the interpreter: they are called as they are, and call back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

F = TypeVar("F")


class _State(threading.local):
    interpreter: Any = None


_state = _State()
_inlined: set[type] = set()


def direct(function: F) -> F:
    """Have the interpreter call this on traced values instead of reading its source.

    Mark a function, or the `__call__` of a class.
    """
    # It names itself because `functools.wraps` hands a function's attributes on.
    function._direct = function  # type: ignore[attr-defined]
    return function


def is_direct(function: Any) -> bool:
    candidates = (getattr(function, "__func__", function), type(function).__call__)
    return any(getattr(x, "__dict__", {}).get("_direct") is x for x in candidates)


def inlined(kind: type[F]) -> type[F]:
    """Mark a class whose instances, when called while tracing, stand for their `__wrapped__`."""
    _inlined.add(kind)
    return kind


def is_inlined(function: Any) -> bool:
    return isinstance(function, tuple(_inlined))


def is_tracing() -> bool:
    return _state.interpreter is not None


def active() -> Any:
    """The interpreter that is running on this thread."""
    return _state.interpreter


@contextmanager
def running(interpreter: Any) -> Iterator[None]:
    previous, _state.interpreter = _state.interpreter, interpreter
    try:
        yield
    finally:
        _state.interpreter = previous


def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of the user's function into the open graph, which may be a nested one."""
    if _state.interpreter is None:
        return function(*args, **kwargs)
    return _state.interpreter.call_back(function, args, kwargs)
