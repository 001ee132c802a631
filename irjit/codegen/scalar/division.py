"""Floor division and remainders, of integers and floats."""

from __future__ import annotations

import math

from irjit.codegen.assembler import INT32, Local, Value
from irjit.codegen.scalar.arithmetic import unsigned
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.floats import (
    at_least,
    at_most,
    bits,
    copysign,
    fma,
    format_of,
    has_fma,
    magnitude,
    rounded,
    where,
)
from irjit.codegen.scalar.rare import lane_by_lane, out_of_line, unless_rare
from irjit.ir import elementwise as ew
from irjit.ir.types import FLOAT32, FLOAT64, INDEX

_FREE_BITS = 11  # above a float64's significand, in 64 bits


def _truncated_quotient(a: Value, b: Value) -> Value:
    """`b` is neither 0 nor -1. No vector unit divides integers, but floats hold narrow ones."""
    if a.lanes == 1 or a.dtype.itemsize == 8 or b.known is not None:
        return a / b
    exact = FLOAT64 if a.dtype.itemsize == 4 else FLOAT32
    return (a.to(exact) / b.to(exact)).to(a.dtype if exact == FLOAT64 else INT32).to(a.dtype)


def _truncated_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Division by zero gives zeros, and the lowest integer over -1 wraps."""
    if b.known is not None and b.known not in (0, -1):
        quotient = _truncated_quotient(a, b)
        return quotient, a - quotient * b
    would_trap = b.eq(0) | b.eq(-1) if a.dtype.kind == "i" else b.eq(0)
    divisor = where(would_trap, 1, b)
    quotient = _truncated_quotient(a, divisor)
    return where(would_trap, a * b, quotient), a - quotient * divisor


def _floored_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    if a.dtype.kind == "u":
        return _truncated_divmod(a, b)
    if b.known is not None and b.known > 0:
        divisor = int(b.known)
        if divisor.bit_count() == 1:
            return a >> divisor.bit_length() - 1, a & divisor - 1
        # Complementing a negative number before and after rounds its quotient down.
        signs = a >> 8 * a.dtype.itemsize - 1
        quotient = (unsigned(a ^ signs) / divisor).bitcast(a.dtype) ^ signs
        return quotient, a - quotient * b
    quotient, remainder = _truncated_divmod(a, b)
    rounded_up = remainder.ne(0) & ((remainder ^ b) < 0)
    return quotient - rounded_up.to(a.dtype), where(rounded_up, remainder + b, remainder)


emits(ew.FLOOR_DIV, "iu")(lambda a, b: _floored_divmod(a, b)[0])
emits(ew.MOD, "iu")(lambda a, b: _floored_divmod(a, b)[1])
emits(ew.FMOD, "iu")(lambda a, b: _truncated_divmod(a, b)[1])


def _significand(x: Value) -> tuple[Value, Value]:
    """A positive float64 as a whole number and its biased exponent."""
    exponent = at_least(bits(x) >> 52, 1)
    return bits(x) - (exponent - 1 << 52), exponent


def _long_division(a: Value, b: Value) -> Value:
    """The remainder of two scalars that are not negative."""
    x, y = a.to(FLOAT64), b.to(FLOAT64)
    result = Local(where(x < y, x, math.nan))
    with a.function.when((x >= y) & (y > 0) & (x < math.inf)):
        (top, top_exponent), (bottom, bottom_exponent) = _significand(x), _significand(y)
        remainder, places = Local(top % bottom), Local(top_exponent - bottom_exponent)
        with a.function.forever() as go_on_if:
            go_on_if(places.get() > 0)
            step = at_most(places.get(), _FREE_BITS)
            remainder.set((remainder.get() << step) % bottom)
            places.set(places.get() - step)
        unit = (bottom_exponent << 52).bitcast(FLOAT64) * 2.0**-52
        result.set(remainder.get().to(INDEX).to(FLOAT64) * unit)
    return result.get().to(a.dtype)


def _any_remainder(a: Value, b: Value) -> Value:
    return lane_by_lane(_long_division, (a, b))


@emits(ew.FMOD)
def fmod(a: Value, b: Value) -> Value:
    x, y = magnitude(a), magnitude(b)
    if y.known is not None and y.known == 1:
        return copysign(x - rounded(x, "trunc"), a)
    if not has_fma(a):
        return copysign(out_of_line(_any_remainder, x, y), a)
    # While whole numbers are exact, the rounded quotient is right or one too large.
    quotient = rounded(x / y, "trunc")
    rest = fma(-quotient, y, x)
    rare = (quotient >= 2.0 ** format_of(a).fraction) | y.eq(math.inf)
    return copysign(unless_rare(where(rest < 0, rest + y, rest), rare, _any_remainder, x, y), a)


def _has_other_sign(remainder: Value, b: Value) -> Value:
    return remainder.ne(0) & (remainder < 0).ne(b < 0)


@emits(ew.MOD)
def _mod(a: Value, b: Value) -> Value:
    if b.known is not None and b.known == 1:
        return a - rounded(a, "floor")
    remainder = fmod(a, b)
    return copysign(where(_has_other_sign(remainder, b), remainder + b, remainder), b)


@emits(ew.FLOOR_DIV)
def _floor_divide(a: Value, b: Value) -> Value:
    """NumPy's own steps, since for large quotients they differ from the exact floor."""
    remainder = fmod(a, b)
    multiple = (a - remainder) / b
    multiple = where(_has_other_sign(remainder, b), multiple - 1, multiple)
    floor = rounded(multiple, "floor")
    nearest = where(multiple - floor > 0.5, floor + 1, floor)
    signed = (bits(a) ^ bits(b)).bitcast(a.dtype)
    return copysign(where(b.eq(0), magnitude(a) * math.inf, nearest), signed)
