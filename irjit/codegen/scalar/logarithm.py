"""Logarithms and inverse hyperbolic functions.

Each writes `x` as `(1 + f) 2**n`. With `s = f / (2 + f)`, `log(1 + f)` is `2 atanh(s)`.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from irjit.codegen.assembler import Value
from irjit.codegen.scalar import coefficients
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.exponential import LN2, short_expansion
from irjit.codegen.scalar.exponents import power_of_two, split
from irjit.codegen.scalar.floats import (
    at_least,
    copysign,
    exact_fma,
    expansion,
    fma,
    format_of,
    has_fma,
    is_finite,
    like,
    magnitude,
    ordered_sum,
    polynomial,
    sqrt,
    two_product,
    two_sum,
    where,
)
from irjit.ir import elementwise as ew

_SWAMPS_ONE = 2.0**30  # from here on, x**2 + 1 and x**2 - 1 are x**2


def _factors(f: Value) -> tuple[Value, Value]:
    """`(a, b)` with `log(1 + f) = f + a * b`."""
    s = f / (2 + f)
    square = s * s
    return s, fma(square, polynomial(square, coefficients.LOG), -f)


def log_near_one(f: Value) -> Value:
    return fma(*_factors(f), f)


def _with_exponent(n: Value, rest: Value) -> Value:
    if has_fma(n):
        return fma(n, LN2, rest)
    high, low = short_expansion(coefficients.LN2, n.dtype)
    return n * high + (n * low + rest)


@emits(ew.LOG)
def log(x: Value) -> Value:
    mantissa, n = split(x)
    return _with_exponent(n, log_near_one(mantissa - 1))


@emits(ew.LOG1P)
def _log1p(x: Value) -> Value:
    n = split(1 + x)[1]
    unit = power_of_two(2 - n) * 0.25  # 2**-n may be subnormal
    f = fma(x, unit, unit - 1)
    # Where `n` is infinite it is the answer, and `f` is a NaN to be dropped.
    return copysign(_with_exponent(n, log_near_one(where(f < 1, f, 1))), x)


@emits(ew.LOG2)
def _log2(x: Value) -> Value:
    mantissa, n = split(x)
    f, (high, low) = mantissa - 1, expansion(1 / coefficients.LN2, x.dtype)
    a, b = _factors(f)
    return n + exact_fma(f, high, fma(a * b, high, f * low))


def fine_log(x: Value) -> tuple[Value, Value]:
    """`log(x)` as a sum of two floats, good to some ten more bits. Only for 0 < x < inf."""
    mantissa, n = split(x)
    f = mantissa - 1
    inverse = 1 / (2 + f)
    s = f * inverse
    s_low = exact_fma(-s, f, fma(s, -2, f)) * inverse
    square, square_low = two_product(s, s)
    cube, cube_low = two_product(square, s)
    weight, weight_low = expansion(Fraction(2, 3), x.dtype)
    term, low = two_product(cube, weight)
    low = fma(fma(square_low, s, cube_low), weight, low)
    low = fma(s_low + s_low, fma(square, square, square) + 1, low)
    low = fma(cube, fma(square, polynomial(square, coefficients.FINE_LOG), weight_low), low)
    ln2_high, ln2_low = short_expansion(coefficients.LN2, x.dtype)
    head, first_error = ordered_sum(n * ln2_high, s + s)
    head, second_error = ordered_sum(head, term)
    return ordered_sum(head, fma(n, ln2_low, first_error + second_error) + low)


@emits(ew.LOG10)
def _log10(x: Value) -> Value:
    """Takes the long way, so that a power of ten gives a whole number."""
    high, low = fine_log(x)
    factor, factor_low = expansion(1 / coefficients.LN10, x.dtype)
    n = split(x)[1]
    return where(is_finite(n), exact_fma(high, factor, fma(low, factor, high * factor_low)), n)


def log_of_sum(high: Value, low: Value, doublings: Any = 0) -> Value:
    """`log((high + low) * 2**doublings)`, where `low` is a rounding error of `high`."""
    mantissa, n = split(high)
    f = mantissa - 1
    rest = f + fma(*_factors(f), low / high)
    return where(is_finite(n), _with_exponent(n + doublings, rest), n)


def _log_of_root_sum(x: Value, shift: int) -> Value:
    """`log(x + sqrt(x**2 + shift))`, for an `x` that is not negative."""
    square, square_low = two_product(x, x)
    inner, inner_low = two_sum(square, shift)
    inner, inner_low = ordered_sum(inner, inner_low + square_low)
    root = sqrt(inner)
    slope = at_least(root + root, format_of(x).smallest_normal)
    root_low = (exact_fma(-root, root, inner) + inner_low) / slope
    high, low = two_sum(x, root)
    huge = x > _SWAMPS_ONE
    high, low = ordered_sum(high, low + root_low)
    return log_of_sum(where(huge, x, high), where(huge, 0, low), where(huge, 1, like(x, 0)))


@emits(ew.ASINH)
def _asinh(x: Value) -> Value:
    return copysign(_log_of_root_sum(magnitude(x), 1), x)


@emits(ew.ACOSH)
def _acosh(x: Value) -> Value:
    return where(x < 1, math.nan, _log_of_root_sum(x, -1))


@emits(ew.ATANH)
def _atanh(x: Value) -> Value:
    """`log(1 + q) / 2`, with `q = 2 x / (1 - x)`."""
    size = magnitude(x)
    gap, gap_low = ordered_sum(1, -size)
    q = (size + size) / gap
    q_low = fma(-q, gap_low, exact_fma(-q, gap, size + size)) / gap
    high, low = two_sum(1, q)
    return copysign(log_of_sum(high, low + q_low) * 0.5, x)
