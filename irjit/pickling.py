"""How a jitted function travels to another process: as its plain function would, with no code.

So `pickle` sends a name, and cloudpickle sends whatever cannot be imported by value.
"""

from __future__ import annotations

import functools
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irjit.function import Jitted

_ALIAS = "._alias"
_ARRIVALS_KEPT = 32
_arrivals: dict[bytes, Jitted[..., Any]] = {}  # by token, least recently seen first
_lock = threading.Lock()


def alias(function: types.FunctionType) -> types.FunctionType:
    """A decorated function has lost its name to the decorator, so this twin gets one beneath it."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__dict__"):
        setattr(twin, name, getattr(function, name))
    twin.__qualname__ += _ALIAS
    return twin


def _named(function: Any) -> Any:
    """What the function's module holds under the function's name."""
    try:
        name = function.__qualname__.removesuffix(_ALIAS)
        return operator.attrgetter(name)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return None


def reduce(jitted: Jitted[..., Any], make: Callable[..., Any]) -> tuple[Any, ...]:
    function = jitted.__wrapped__
    if isinstance(function, types.FunctionType) and _named(function) is jitted:
        function = jitted._alias
    return _rebuild, (make, function, jitted.options, jitted._token)


def _rebuild(make: Callable[..., Any], function: Any, options: Any, token: bytes) -> Any:
    if getattr(function, "__qualname__", "").endswith(_ALIAS):
        if getattr(_named(function), "_alias", None) is function:
            return _named(function)
        function.__qualname__ = function.__qualname__.removesuffix(_ALIAS)
    # A worker gets the function anew with each task, and should not have to trace it each time.
    jitted = _arrivals.get(token)
    if jitted is None or jitted._has_state or not _pickle_alike(jitted.__wrapped__, function):
        jitted = make(function, options)
        jitted._token = token
    with _lock:
        _arrivals.pop(token, None)
        _arrivals[token] = jitted
        if len(_arrivals) > _ARRIVALS_KEPT:
            del _arrivals[next(iter(_arrivals))]
    return jitted


def _pickle_alike(a: Any, b: Any) -> bool:
    import cloudpickle

    return cloudpickle.dumps(a) == cloudpickle.dumps(b)
