"""Arithmetic, comparisons and bit operations on real numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from irjit.codegen.assembler import Complex, Value
from irjit.codegen.scalar import floats
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.floats import at_least, at_most, bits, fma, format_of, like, where
from irjit.ir import elementwise as ew

emits(ew.ADD, "iuf")(operator.add)
emits(ew.SUB, "iuf")(operator.sub)
emits(ew.MUL, "iuf")(operator.mul)
emits(ew.NEG, "iuf")(operator.neg)
emits(ew.LT, "biuf")(operator.lt)
emits(ew.LE, "biuf")(operator.le)
emits(ew.EQ, "biuf")(Value.eq)
emits(ew.NE, "biuf")(Value.ne)
emits(ew.AND, "biu")(operator.and_)
emits(ew.OR, "biu")(operator.or_)
emits(ew.XOR, "biu")(operator.xor)
emits(ew.NOT, "biu")(operator.invert)
emits(ew.ADD, "b")(operator.or_)
emits(ew.MUL, "b")(operator.and_)
emits(ew.MAXIMUM, "b")(operator.or_)
emits(ew.MINIMUM, "b")(operator.and_)
emits(ew.MAXIMUM, "iu")(at_least)
emits(ew.MINIMUM, "iu")(at_most)
emits(ew.ABS, "bu")(lambda x: x)
emits(ew.ABS, "i")(lambda x: where(x < 0, -x, x))
emits(ew.ABS)(floats.magnitude)
emits(ew.COPYSIGN)(floats.copysign)
emits(ew.SQRT)(floats.sqrt)
emits(ew.COMPLEX)(Complex)
for _op in (ew.FLOOR, ew.CEIL, ew.TRUNC, ew.RINT):
    emits(_op)(partial(floats.rounded, mode=_op.name))
emits(ew.DIV)(operator.truediv)


def _is_ordinary(x: Value) -> bool:
    """Whether this is a constant other than zero, infinity and NaN."""
    return x.known is not None and 0 < abs(x.known) < math.inf


@emits(ew.SCALE)
def scale(a: Value, b: Value) -> Value:
    if _is_ordinary(a) or _is_ordinary(b):
        return a * b
    return where(a.ne(0) & b.ne(0), a * b, 0)


def _extreme(beats: Callable[[Any, Any], Value], a: Value, b: Value) -> Value:
    """As in NumPy, NaN wins, and of two zeros the second."""
    if a.known is not None and not math.isnan(a.known):
        return where(beats(a, b), a, b)
    if _is_ordinary(b):
        return where(beats(b, a), b, a)
    if b.known == 0:
        return where(beats(b, a) | a.eq(b), b, a)
    return where(floats.is_nan(a), a, where(beats(a, b), a, b))


emits(ew.MAXIMUM)(partial(_extreme, operator.gt))
emits(ew.MINIMUM)(partial(_extreme, operator.lt))


def unsigned(x: Value) -> Value:
    return x.bitcast(np.dtype(f"u{x.dtype.itemsize}"))


def _shift(shift: Callable[[Value, Value], Value], x: Value, count: Value) -> Value:
    """A count that is negative or too large shifts every bit out."""
    width = 8 * x.dtype.itemsize
    if count.known is not None and 0 <= count.known < width:
        return shift(x, count)
    in_range = unsigned(count) < width
    if shift is operator.rshift and x.dtype.kind == "i":
        return x >> where(in_range, count, width - 1)
    return where(in_range, shift(x, count), like(x, 0))


emits(ew.SHIFT_LEFT, "iu")(partial(_shift, operator.lshift))
emits(ew.SHIFT_RIGHT, "iu")(partial(_shift, operator.rshift))


@emits(ew.HYPOT)
def hypot(a: Value, b: Value) -> Value:
    """Works in units of a power of two near the larger operand, so no square overflows."""
    format = format_of(a)
    a, b = floats.magnitude(a), floats.magnitude(b)
    larger = at_most(at_least(at_least(a, b), format.smallest_normal), 1 / format.smallest_normal)
    unit = bits(larger) & format.exponent_mask
    inverse = ((2 * format.bias << format.fraction) - unit).bitcast(a.dtype)
    x, y = a * inverse, b * inverse
    length = floats.sqrt(fma(x, x, y * y)) * unit.bitcast(a.dtype)
    return where(a.eq(math.inf) | b.eq(math.inf), math.inf, length)
