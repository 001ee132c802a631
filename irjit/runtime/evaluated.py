"""Puts the reference evaluator behind the native entry, in place of a graph's compiled code."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from irjit.codegen import abi
from irjit.ir import sizes
from irjit.ir.graph import Graph, Node
from irjit.ir.types import INDEX, OBJECT, ArrayType, DType
from irjit.runtime import support

_CALL_THE_SITE = f"""
declare i32 @irjit_host(ptr, i64, ptr)
define i32 @{abi.ENTRY}(ptr %call, ptr %arguments) {{
  %status = call i32 @irjit_host(ptr %call, i64 0, ptr %arguments)
  ret i32 %status
}}
"""


def evaluated(graph: Graph, evaluate: Callable[..., Sequence[Any]]) -> abi.NativeCode:
    """Code that gets its results from `evaluate(*arguments)`, which may be `graph` itself."""

    def site(call: int, words: int) -> None:
        addresses = (ctypes.c_size_t * len(graph.params)).from_address(words)
        known: dict[Node, int] = {}
        arguments = [_argument(*pair, known) for pair in zip(graph.params, addresses)]
        for index, value in enumerate(evaluate(*arguments)):
            address = support.result(call, index, value.shape)
            array_at(address, graph.results[index].dtype, value.shape)[...] = value

    return abi.NativeCode(_CALL_THE_SITE, [site])


def _argument(parameter: Node, address: int, known: dict[Node, int]) -> Any:
    if parameter.dtype == OBJECT:
        return ctypes.py_object.from_address(address).value
    shape, strides = sizes.map_sizes(
        (parameter.shape, parameter.attrs["strides"]), lambda d: sizes.substitute(d, known.get)
    )
    array = array_at(address, parameter.dtype, shape, strides)
    if parameter.type == ArrayType(INDEX):
        known[parameter] = int(array)
    return array


def array_at(
    address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None
) -> np.ndarray:
    """A view of memory that something else owns. `strides` are in elements."""
    description = {
        "data": (address, False),
        "typestr": dtype.str,
        "shape": tuple(shape),
        "strides": strides and tuple(stride * dtype.itemsize for stride in strides) or None,
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=description))
