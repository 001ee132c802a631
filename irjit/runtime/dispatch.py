"""Joins a graph's native code to its interface, and keeps the versions of one function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from irjit import config
from irjit.codegen import abi
from irjit.ir import interface as api
from irjit.ir.graph import Graph
from irjit.runtime import support
from irjit.runtime.encoding import Version, encode


def load(graph: Graph, interface: api.Interface, code: abi.NativeCode) -> Version:
    """The machine code is freed when the version is dropped."""
    library = support.load(code.llvm, code.symbols)
    types = ([node.type for node in nodes] for nodes in (graph.params, graph.results))
    version = encode(interface, next(types), next(types), library[abi.ENTRY], code.sites)
    version.keep_alive.extend([library, *code.keep_alive])
    return version


def _mismatch(*arguments: Any, **keywords: Any) -> NoReturn:
    raise TypeError("the arguments are not those that this code was compiled for")


def callable_for(
    version: Version, on_miss: Callable[..., Callable[..., Any]] = _mismatch
) -> Callable[..., Any]:
    return support.new_entry([on_miss, version])


class Versions:
    """`entry` runs the oldest version that applies, or else whatever `on_miss` returns.

    With the oldest first, the same arguments keep reaching the same code, and so the same bits.
    """

    def __init__(self, on_miss: Callable[..., Callable[..., Any]]) -> None:
        self._table: list[Any] = [on_miss]
        self.additions = 0

    @functools.cached_property
    def entry(self) -> Callable[..., Any]:
        return support.new_entry(self._table)

    def __len__(self) -> int:
        return len(self._table) - 1

    def add(self, version: Version) -> None:
        kept = sorted(self._table[1:], key=lambda old: -old.last_used)
        dropped = set(map(id, kept[max(config.current().max_versions - 1, 0) :]))
        self._table[:] = [*(x for x in self._table if id(x) not in dropped), version]
        self.additions += 1
