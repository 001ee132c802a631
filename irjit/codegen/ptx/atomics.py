"""Writes that several threads may aim at one element."""

from __future__ import annotations

import numpy as np

from irjit.codegen import scalar
from irjit.codegen.assembler import BYTE, Complex, Element, Local, Value, llvm_type
from irjit.ir import elementwise as ew
from irjit.ir.types import BOOL, FLOAT32, FLOAT64, DType

_ORDER = 'syncscope("device") monotonic'
_INTEGER_OPS = {ew.ADD: "add", ew.AND: "and", ew.OR: "or", ew.XOR: "xor"}
_EXTREMES = {ew.MAXIMUM: "max", ew.MINIMUM: "min"}
# The GPU's own float32 addition takes subnormals for zero. Beside a larger term they are.
_SMALLEST_NATIVE_TERM = 2.0**-100


def can_combine(op: ew.Elementwise, dtype: DType) -> bool:
    return dtype.kind != "c" or op in (ew.ADD, ew.SUB)


def combine(op: ew.Elementwise, address: Value, value: Element) -> None:
    """`*address = op(*address, value)`, in one step."""
    function = address.function
    if isinstance(value, Complex):
        combine(op, address, value.real)
        combine(op, function.offset(address, 1, value.real.dtype), value.imag)
        return
    dtype = value.dtype
    if dtype.kind in "iu" and dtype.itemsize >= 4 and op in _INTEGER_OPS | _EXTREMES:
        name = _INTEGER_OPS.get(op) or "u" * (dtype.kind == "u") + _EXTREMES[op]
        function.emit(f"atomicrmw {name} {address}, {value} {_ORDER}", dtype)
    elif op is ew.ADD and dtype == FLOAT64:
        function.emit(f"atomicrmw fadd {address}, {value} {_ORDER}", dtype)
    elif op is ew.ADD and dtype == FLOAT32:
        is_tiny = function.intrinsic("fabs", value) < _SMALLEST_NATIVE_TERM
        with function.when(is_tiny, likely=False) as otherwise:
            _retry(op, address, value)
            otherwise()
            function.emit(f"atomicrmw fadd {address}, {value} {_ORDER}", dtype)
    else:
        _retry(op, address, value)


def _retry(op: ew.Elementwise, address: Value, value: Value) -> None:
    """Compare and swap, until the element did not change meanwhile or needs no change."""
    function, dtype = address.function, value.dtype
    bits = np.dtype(f"u{dtype.itemsize}")
    seen = Local(function.load(address, bits))
    with function.forever() as go_on_if:
        old = seen.get()
        new = scalar.apply(op, [old.ne(0) if dtype == BOOL else old.bitcast(dtype), value], dtype)
        assert isinstance(new, Value)
        new = new.to(BYTE) if dtype == BOOL else new.bitcast(bits)
        go_on_if(new.ne(old))
        pair = function.emit(f"cmpxchg {address}, {old}, {new} {_ORDER} monotonic", bits)
        found = function.emit(f"extractvalue {{{llvm_type(bits)}, i1}} {pair.ref}, 0", bits)
        seen.set(found)
        go_on_if(found.ne(old))
