"""Finds a traced graph's machine code on disk, so that neither the passes nor LLVM need run.

Code that is tied to this process, by an address or a Python function, is not kept here. The
cache of object code by LLVM text, beneath this one, still spares it the larger part of the work.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from irjit import config
from irjit.codegen.abi import NativeCode
from irjit.codegen.llvm import CpuTarget
from irjit.codegen.sites import Raiser
from irjit.ir.graph import Graph, Node
from irjit.ir.source import Failure
from irjit.runtime import cache, loader
from irjit.serial.graphs import Unsavable, Writer

_UNPICKLABLE = (pickle.PicklingError, AttributeError, TypeError)


def machine_code(
    graph: Graph, target: CpuTarget, generate: Callable[[], NativeCode]
) -> tuple[bytes, NativeCode]:
    """The object code of `generate()`, and what it is linked with."""
    entry = _entry(graph, target)
    if entry and (found := entry.read()):
        machine, sites = pickle.loads(found)  # no less trusted than the machine code beside it
        return machine, NativeCode("", sites)
    code = generate()
    machine = loader.object_code(code.llvm, target.processor)
    if entry and not code.symbols and all(type(site) is Raiser for site in code.sites):
        with contextlib.suppress(*_UNPICKLABLE):
            entry.write(pickle.dumps((machine, code.sites)))
    return machine, code


def _entry(graph: Graph, target: CpuTarget) -> cache.Entry | None:
    settings = config.current()
    if settings.verify or not settings.cache_bytes:
        return None
    writer = _ExactWriter()
    try:
        nodes = json.dumps(writer.value(graph))
    except (Unsavable, *_UNPICKLABLE):
        return None
    constants = hashlib.sha256(writer.data).hexdigest()
    options = json.dumps([dataclasses.asdict(target), config.code_key[0]], default=sorted)
    return cache.Entry(_COMPILER, options, nodes, constants, repr(list(writer.sources)))


class _ExactWriter(Writer):
    """Leaves out nothing that an error at run time could show."""

    def value(self, x: Any) -> Any:
        return pickle.dumps(x).hex() if type(x) is Failure else super().value(x)

    def line(self, node: Node) -> int | None:
        return self.sources.setdefault(node.source, len(self.sources)) if node.source else None


def _describe_compiler() -> str:
    """Changes with any file of irjit's, and with what it runs on."""
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parent)):
        for name in sorted(name for name in names if name.endswith(".py")):
            digest.update(Path(folder, name).read_bytes())
    return f"{digest.hexdigest()} {sys.version} {np.__version__} {loader.toolchain()}"


_COMPILER = _describe_compiler()  # now, since an upgrade may replace the files while this runs
