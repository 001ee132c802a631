"""Conversions between dtypes. float16 is held as its bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from irjit.codegen.assembler import INT32, Complex, Element, Value, llvm_type
from irjit.codegen.scalar.floats import bits, has_feature, is_nan, like, magnitude, where
from irjit.ir.types import BOOL, FLOAT32, FLOAT64, INDEX, DType, real_dtype

FLOAT16 = np.dtype(np.float16)
UINT16 = np.dtype(np.uint16)
UINT32 = np.dtype(np.uint32)
UINT64 = np.dtype(np.uint64)

_NATIVE_HALF = ("f16c", "neon", "nvptx")
_DROPPED_BITS = 13  # of a float32's fraction, in a float16
_BIAS_GAP = 127 - 15


def cast(x: Element, dtype: DType) -> Any:
    if dtype.kind == "c":
        real = cast(x.real if isinstance(x, Complex) else x, real_dtype(dtype))
        return Complex(real, cast(x.imag, real.dtype) if isinstance(x, Complex) else like(real, 0))
    if isinstance(x, Complex):
        return x.real.ne(0) | x.imag.ne(0) if dtype == BOOL else cast(x.real, dtype)
    if x.dtype == dtype:
        return x
    if x.dtype == FLOAT16:
        return cast(_from_half(x), dtype)
    if dtype == FLOAT16:
        return _to_half(_round_to_odd(x) if x.dtype == FLOAT64 else x.to(FLOAT32))
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _to_integer(x, dtype)
    return x.to(dtype)


def _to_integer(x: Value, dtype: DType) -> Value:
    """Goes through a wider signed type, so that values just out of range wrap as in NumPy."""
    whole = x.to(INT32 if np.can_cast(dtype, INT32) else INDEX).to(dtype)
    if dtype == UINT64:
        whole = where(x >= 2.0**63, x.to(UINT64), whole)
    return x.function.emit(f"freeze {whole}", dtype, x.lanes)


def _half_type(x: Value) -> str:
    return llvm_type(FLOAT16, x.lanes).replace("i16", "half")


def _from_half(x: Value) -> Value:
    function = x.function
    if x.known is not None:
        return function.const(FLOAT16.type(x.known), FLOAT32, x.lanes)
    if has_feature(x, *_NATIVE_HALF):
        half = function.emit(f"bitcast {x} to {_half_type(x)}", FLOAT16, x.lanes)
        text = f"fpext {_half_type(x)} {half.ref} to {llvm_type(FLOAT32, x.lanes)}"
        return function.emit(text, FLOAT32, x.lanes)
    word = x.bitcast(UINT16).to(UINT32)
    size = (word & 0x7FFF) << _DROPPED_BITS
    finite = bits(size.bitcast(FLOAT32) * 2.0**_BIAS_GAP)
    unsigned = where((word & 0x7C00).eq(0x7C00), size | 0x7F800000, finite)
    return (unsigned | (word & 0x8000) << 16).bitcast(FLOAT32)


def _to_half(x: Value) -> Value:
    function = x.function
    if has_feature(x, *_NATIVE_HALF):
        half = function.emit(f"fptrunc {x} to {_half_type(x)}", FLOAT16, x.lanes)
        text = f"bitcast {_half_type(x)} {half.ref} to {llvm_type(FLOAT16, x.lanes)}"
        return function.emit(text, FLOAT16, x.lanes)
    size = magnitude(x)
    ties_to_even = (bits(size) >> _DROPPED_BITS & 1) + ((1 << _DROPPED_BITS - 1) - 1)
    normal = (bits(size) + ties_to_even - (_BIAS_GAP << 23)) >> _DROPPED_BITS
    # Floats near 0.5 lie as far apart as float16's subnormals.
    subnormal = bits(size + 0.5) & 0x7FFF
    finite = where(size < 2.0**-14, subnormal, normal)
    unsigned = where(is_nan(x), 0x7E00, where(size >= 2.0**16, 0x7C00, finite))
    return (unsigned | bits(x) >> 16 & 0x8000).to(UINT16).bitcast(FLOAT16)


def _round_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same float16 as the float64 `x` does."""
    dropped = (1 << 52 - 23) - 1
    sticky = ((bits(x) & dropped) + dropped | bits(x)) & ~dropped
    return sticky.bitcast(FLOAT64).to(FLOAT32)
