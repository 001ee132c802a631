"""Random draws by NumPy's own C functions, on the state inside the caller's `Generator`."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from irjit.codegen.assembler import BYTE, INT32, POINTER
from irjit.codegen.host import HostEmitter
from irjit.codegen.llvm.routines.arrays import arrays_of, release_gil_for
from irjit.codegen.loops import CallExtern
from irjit.ir.graph import Node
from irjit.ir.types import FLOAT32, INDEX

_FILLS = {
    "random": "random_standard_uniform_fill",
    "standard_normal": "random_standard_normal_fill",
    "standard_exponential": "random_standard_exponential_fill",
    "integers": "random_bounded_uint64_fill",
}
_STATE_BYTES = 40  # of `bitgen_t`: a pointer to the state, and four functions
_CYCLES_PER_DRAW = 10


@functools.cache
def _state_offset() -> int | None:
    """Where a `Generator` keeps its copy of `bitgen_t`, found by looking at one."""
    generator = np.random.Generator(np.random.PCG64(0))
    wanted = ctypes.string_at(generator.bit_generator.ctypes.bit_generator, _STATE_BYTES)
    offset = ctypes.string_at(id(generator), type(generator).__basicsize__).find(wanted)
    return offset if offset > 0 else None


@functools.cache
def _address(name: str) -> int | None:
    function = getattr(ctypes.CDLL(np.random._generator.__file__), name, None)
    return function and _state_offset() and ctypes.cast(function, ctypes.c_void_p).value


def _name(node: Node) -> str:
    return _FILLS[node.attrs["method"]] + ("_f" if node.results[0].dtype == FLOAT32 else "")


def applies_to(node: Node) -> bool:
    return bool(_address(_name(node)))


def draw(host: HostEmitter, step: CallExtern) -> None:
    f, name = host.function, _name(step.node)
    address, offset = _address(name), _state_offset()
    assert address and offset
    generator, *bounds, out = arrays_of(host, step)
    state, count = f.offset(f.load(generator.pointer, POINTER), offset, BYTE), out.elements()
    fill = host.symbol(f"numpy_{name}", address)
    if out.shape:
        release_gil_for(host, count * _CYCLES_PER_DRAW)
    if bounds:
        least, most = (f.load(bound.pointer, INDEX) for bound in bounds)
        use_mask = f.const(0, INT32)
        f.call(fill, None, state, least, most - least, count, use_mask, out.pointer)
    else:
        f.call(fill, None, state, count, out.pointer)
