"""Takes floats apart into a power of two and the rest, and puts them together again.

Exponents are held as floats. AVX-512 has an instruction for each step, with the same results.
"""

from __future__ import annotations

import math

import numpy as np

from irjit.codegen.assembler import INT32, Value
from irjit.codegen.scalar.floats import bits, bits_of, fma, format_of, has_feature, like, where
from irjit.codegen.scalar.rare import each_unless_rare
from irjit.ir.types import FLOAT32

_CURRENT_ROUNDING = 4
_AROUND_ONE_AND_NAN_IF_NEGATIVE = 0b1111


def _has_instructions(x: Value) -> bool:
    """LLVM folds the portable form of a constant, but not these instructions."""
    return has_feature(x, "avx512vl") and x.known is None


def _avx512(name: str, *operands: Value, control: int | None = None) -> Value:
    """One instruction on any number of lanes, which are padded or split to fill registers."""
    function, dtype, lanes = operands[0].function, operands[0].dtype, operands[0].lanes
    width = min(max(1 << (lanes - 1).bit_length(), 16 // dtype.itemsize), 64 // dtype.itemsize)
    if lanes > width:
        half = (lanes + 1) // 2
        low, high = (
            _avx512(name, *(x.shuffle(range(k, k + half)) for x in operands), control=control)
            for k in (0, half)
        )
        return low.shuffle(range(lanes), high)
    if lanes < width:
        padded = (x.shuffle([min(k, lanes) for k in range(width)]) for x in operands)
        return _avx512(name, *padded, control=control).shuffle(range(lanes))
    size = 8 * dtype.itemsize * lanes
    controls = [] if control is None else [function.const(control, INT32)]
    every_lane = function.const(-1, np.dtype(np.int16 if lanes == 16 else np.int8))
    rounding = [function.const(_CURRENT_ROUNDING, INT32)] if size == 512 else []
    callee = f"llvm.x86.avx512.mask.{name}.{'ps' if dtype == FLOAT32 else 'pd'}.{size}"
    arguments = [*operands, *controls, like(operands[0], 0), every_lane, *rounding]
    return function.call(callee, dtype, *arguments, lanes=lanes)


def nearest_whole(x: Value, factor: float) -> Value:
    """`x * factor` rounded, where that is far below the first float with no fraction."""
    return fma(x, factor, format_of(x).rounder) - format_of(x).rounder


def power_of_two(n: Value) -> Value:
    """`2**n`, for a whole `n` that makes it a normal number."""
    if _has_instructions(n):
        return _avx512("scalef", like(n, 1), n)
    format = format_of(n)
    return (bits(n + (format.rounder + format.bias)) << format.fraction).bitcast(n.dtype)


def scaled(x: Value, n: Value) -> Value:
    """`x * 2**n`, for an `x` near 1 and a whole `n` of up to twice the exponent's range."""
    if _has_instructions(n):
        return _avx512("scalef", x, n)
    format = format_of(n)
    both = bits(n + (format.rounder + 2 * format.bias))
    half = both >> 1
    first, second = ((part << format.fraction).bitcast(n.dtype) for part in (half, both - half))
    return x * first * second


def split(x: Value) -> tuple[Value, Value]:
    """`(m, n)` with `x = m * 2**n` and 0.75 <= m < 1.5.

    For zero, infinity, NaN and negative numbers, `n` is `log(x)`.
    """
    if _has_instructions(x):
        mantissa = _avx512("getmant", x, control=_AROUND_ONE_AND_NAN_IF_NEGATIVE)
        return mantissa, _avx512("getexp", x) - _avx512("getexp", mantissa)
    ordinary = (x >= format_of(x).smallest_normal) & (x < math.inf)
    mantissa, n = each_unless_rare(_split_normal(x), ~ordinary, [_any_mantissa, _any_exponent], x)
    return mantissa, n


def _split_normal(x: Value) -> tuple[Value, Value]:
    format = format_of(x)
    moved, whole = bits(x) + (bits_of(1, x) - bits_of(0.75, x)), 2.0**format.fraction
    mantissa = (moved & (1 << format.fraction) - 1) + bits_of(0.75, x)
    biased = (moved >> format.fraction | bits_of(whole, x)).bitcast(x.dtype)
    return mantissa.bitcast(x.dtype), biased - (whole + format.bias)


def _any_mantissa(x: Value) -> Value:
    return _split_normal(x * 2.0 ** format_of(x).fraction)[0]


def _any_exponent(x: Value) -> Value:
    places = format_of(x).fraction
    special = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), _split_normal(x * 2.0**places)[1] - places, special)
