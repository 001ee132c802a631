"""Calls whose result has another type, or is an error, when they are given no elements."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from irjit.frontend.calling import call_function, is_tracing
from irjit.frontend.errors import at_most, check, presume
from irjit.frontend.tracer import PythonScalar
from irjit.ir.graph import Node
from irjit.ir.sizes import Size


def _either(condition: Any, first: Any, second: Any) -> Any:
    """Plain Python, for the interpreter, which lets a value's type depend on the path taken."""
    return first if condition else second


def by_path(condition: Node, first: Any, second: Any) -> Any:
    """`first` or `second`, which may differ in type."""
    if not is_tracing():  # Only the interpreter can hold a value of either type.
        presume(condition, [], "the type of this result")
        return first
    return call_function(_either, PythonScalar(condition), first, second)


def unless_empty(size: Size, usual: Any, if_empty: Callable[[], Any]) -> Any:
    has_some = at_most(1, size)
    if isinstance(has_some, bool):
        return usual if has_some else if_empty()
    return by_path(has_some, usual, if_empty())


def fails_if_empty(size: Size, trial: Callable[[], Any]) -> None:
    """If `size` is 0, raise what `trial` does: the real function, called on an empty array."""
    has_some = at_most(1, size)
    if has_some is True:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            trial()
    except (ValueError, IndexError, ArithmeticError) as error:
        check(has_some, type(error), str(error).replace("{", "{{").replace("}", "}}"))
