"""The steps that float code is built from: bits, signs, fused products and rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from irjit.codegen.assembler import Function, Value
from irjit.ir.types import FLOAT32, FLOAT64, DType


class Format(NamedTuple):
    """The layout of float32 or float64."""

    width: int
    fraction: int  # how many bits follow the leading one
    bias: int
    unsigned: DType
    signed: DType

    @property
    def sign_mask(self) -> int:
        return 1 << (self.width - 1)

    @property
    def exponent_mask(self) -> int:
        return (2 * self.bias + 1) << self.fraction

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small float to a whole number, which the low bits then hold."""
        return 1.5 * 2.0**self.fraction


_FORMATS = {
    FLOAT32: Format(32, 23, 127, np.dtype(np.uint32), np.dtype(np.int32)),
    FLOAT64: Format(64, 52, 1023, np.dtype(np.uint64), np.dtype(np.int64)),
}
_LONGEST_CHAIN = 7


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype]


def has_feature(x: Value, *names: str) -> bool:
    return not x.function.module.features.isdisjoint(names)


def has_fma(x: Value) -> bool:
    return has_feature(x, "fma", "neon", "nvptx")


@contextmanager
def strict(function: Function, wanted: bool = True) -> Iterator[None]:
    """Write float arithmetic that LLVM may not reorder, even under fastmath."""
    previous = function.float_flags
    function.float_flags = "" if wanted else previous
    try:
        yield
    finally:
        function.float_flags = previous


def like(x: Value, number: Any) -> Value:
    """A constant of `x`'s type."""
    return x.function.const(number, x.dtype, x.lanes)


def where(condition: Value, a: Any, b: Any) -> Value:
    return condition.function.select(condition, a, b)


def bits(x: Value) -> Value:
    return x.bitcast(format_of(x).unsigned)


def bits_of(number: float, x: Value) -> int:
    """The bits that `number` has in `x`'s dtype."""
    return int(x.dtype.type(number).view(format_of(x).unsigned))


def magnitude(x: Value) -> Value:
    return like(x, abs(x.known)) if x.known is not None else x.function.intrinsic("fabs", x)


def copysign(x: Any, sign: Value) -> Value:
    return sign.function.intrinsic("copysign", x, sign)


def flip_sign(x: Value, source: Value) -> Value:
    """`x`, negated where the top bit of `source`, a float or an integer, is set."""
    flips = source.bitcast(format_of(x).unsigned) & format_of(x).sign_mask
    return (bits(x) ^ flips).bitcast(x.dtype)


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set."""
    return x.bitcast(format_of(x).signed) < 0


def is_nan(x: Value) -> Value:
    return x.ne(x)


def is_infinite(x: Value) -> Value:
    return magnitude(x).eq(math.inf)


def is_finite(x: Value) -> Value:
    return magnitude(x) < math.inf


def at_most(x: Value, limit: Any) -> Value:
    """The lesser of the two, in one instruction. A NaN in `x` stays."""
    return where(x > limit, limit, x)


def at_least(x: Value, limit: Any) -> Value:
    return where(x < limit, limit, x)


def sqrt(x: Value) -> Value:
    return x.function.intrinsic("sqrt", x)


def fma(a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, rounded once if the target can and twice if not."""
    some = next(x for x in (a, b, c) if isinstance(x, Value))
    if has_fma(some):
        return some.function.intrinsic("fma", a, b, c)
    a, b, c = some.function.unify(a, b, c)
    return a * b + c


def exact_fma(a: Value, b: Any, c: Any) -> Value:
    """`a * b + c` with the product unrounded on every target, for sums that cancel."""
    if has_fma(a):
        return fma(a, b, c)
    a, b, c = a.function.unify(a, b, c)
    if a.dtype == FLOAT32:
        return (a.to(FLOAT64) * b.to(FLOAT64) + c.to(FLOAT64)).to(FLOAT32)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, lost = two_sum(product, c)
    return total + (lost + error)


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of half its digits that sum to `x`."""
    high = (bits(x) & -(1 << 27)).bitcast(x.dtype)
    return high, x - high


def two_product(a: Value, b: Any) -> tuple[Value, Value]:
    """The rounded product, and what rounding took from it."""
    product = a * b
    return product, exact_fma(a, b, -product)


def ordered_sum(larger: Any, smaller: Any) -> tuple[Value, Value]:
    """The rounded sum, and what rounding took from it."""
    total = larger + smaller
    return total, larger - total + smaller


def two_sum(a: Any, b: Any) -> tuple[Value, Value]:
    """`ordered_sum` for terms in either order."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@cache
def expansion(number: Fraction, dtype: DType, terms: int = 2) -> tuple[float, ...]:
    """Floats of falling size whose sum is `number`, to `terms` times their precision."""
    first = float(dtype.type(float(number)))
    return (first, *expansion(number - Fraction(first), dtype, terms - 1)) if terms else ()


def by_width(x: Value, single: float, double: float) -> float:
    return single if x.dtype == FLOAT32 else double


def horner(x: Value, terms: Sequence[float]) -> Value:
    total = like(x, terms[-1])
    for term in terms[-2::-1]:
        total = fma(total, x, term)
    return total


def polynomial(x: Value, coefficients: Mapping[int, Sequence[float]]) -> Value:
    """A long one runs as two chains, which halves its latency. Its first terms weigh most, so
    they come last and alone."""
    terms = coefficients[format_of(x).width]
    if len(terms) <= _LONGEST_CHAIN:
        return horner(x, terms)
    square = x * x
    rest = fma(horner(square, terms[3::2]), x, horner(square, terms[2::2]))
    return fma(fma(rest, x, terms[1]), x, terms[0])


def odd_series(x: Value, coefficients: Mapping[int, Sequence[float]]) -> Value:
    """`x + x**3 P(x**2)`."""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def rounded(x: Value, mode: str) -> Value:
    """`mode` is "floor", "ceil", "trunc" or "rint"."""
    if has_feature(x, "sse4.1", "avx", "avx2", "neon", "nvptx"):
        return x.function.intrinsic(mode, x)
    size, whole = magnitude(x), 2.0 ** format_of(x).fraction
    nearest = where(size < whole, size + whole - whole, size)
    if mode == "trunc":
        nearest = where(nearest > size, nearest - 1, nearest)
    elif mode != "rint":
        signed = copysign(nearest, x)
        overshot = signed > x if mode == "floor" else signed < x
        nearest = where(overshot, signed + (-1 if mode == "floor" else 1), signed)
    return copysign(nearest, x)
