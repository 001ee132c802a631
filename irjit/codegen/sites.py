"""The Python functions that generated code calls: to raise, and to run an extern's reference."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from irjit.codegen.loops import Array, CallExtern, Check
from irjit.ir import sizes
from irjit.ir.source import Failure, Source
from irjit.ir.types import OBJECT, DType


def _words(address: int) -> Iterator[int]:
    return (ctypes.c_int64.from_address(at).value for at in itertools.count(address, 8))


Form = tuple[DType, int]  # the dtype and rank of an array


def forms(arrays: Sequence[Array]) -> tuple[Form, ...]:
    return tuple((array.dtype, len(array.shape)) for array in arrays)


def _read(arrays: Sequence[Form], words: Iterator[int]) -> list[Any]:
    """Views of the memory that `words` describe: an address and then the sizes, for each."""
    views = []
    for dtype, rank in arrays:
        address, *shape = itertools.islice(words, 1 + rank)
        if dtype == OBJECT:
            views.append(np.empty((), OBJECT))
            views[-1][()] = ctypes.py_object.from_address(address).value
        else:
            memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
            views.append(np.frombuffer(memoryview(memory), dtype).reshape(shape))
    return views


@dataclass(frozen=True)
class Raiser:
    failure: Failure
    source: Source | None
    values: tuple[Form, ...]

    def __call__(self, call: int, address: int) -> None:
        values = [view.copy()[()] for view in _read(self.values, _words(address))]
        raise self.failure.exception(values, self.source)


def raiser(check: Check) -> Raiser:
    return Raiser(check.failure, check.source, forms(check.values))


class ExternSite:
    """`run` calls the reference and fills the `early` outputs. `deliver` fills the `late` ones,
    whose sizes are among those."""

    def __init__(self, step: CallExtern) -> None:
        self.node, self.inputs, self.outputs = step.node, step.inputs, step.outputs
        results = set(self.node.results)
        self.late = [a for a in step.outputs if any(sizes.variables(n) & results for n in a.shape)]
        self.early = [array for array in step.outputs if array not in self.late]
        self._waiting: dict[int, dict[Array, Any]] = {}  # by call

    def run(self, call: int, address: int) -> None:
        node, words = self.node, _words(address)
        # A user's function may keep its arguments, so it must not see memory that we reuse.
        arrays = [view.copy() if node.effect else view for view in _read(forms(self.inputs), words)]
        known = dict(zip(node.sizes, words))
        attrs = {
            name: sizes.map_sizes(value, lambda dim: sizes.substitute(dim, known.get))
            for name, value in node.attrs.items()
        }
        assert node.op.reference is not None
        with np.errstate(all="ignore"):
            values = node.op.reference(*arrays, **attrs)
        values = values if isinstance(node.type, tuple) else [values]
        results = dict(zip(self.outputs, values, strict=True))
        for array, view in zip(self.early, _read(forms(self.early), words)):
            view[...] = results[array]
        if self.late:
            self._waiting[call] = results

    def deliver(self, call: int, address: int) -> None:
        results = self._waiting.pop(call)
        for array, view in zip(self.late, _read(forms(self.late), _words(address))):
            view[...] = results[array]
