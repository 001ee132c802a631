"""Exponentials and hyperbolic functions. Each writes `x` as `n log(2) + r`, with a small `r`."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from irjit.codegen.assembler import Value
from irjit.codegen.scalar import coefficients
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.exponents import nearest_whole, power_of_two, scaled
from irjit.codegen.scalar.floats import (
    at_least,
    at_most,
    by_width,
    copysign,
    exact_fma,
    fma,
    format_of,
    horner,
    magnitude,
    odd_series,
    ordered_sum,
    polynomial,
    where,
)
from irjit.ir import elementwise as ew
from irjit.ir.types import FLOAT32, DType

LN2 = math.log(2)
_TANH_SERIES_END = 0.55  # just past where tanh reaches 1/2
_NEGLIGIBLE_EXPONENT = 60  # 2**-60 is lost in a sum with 1


@cache
def short_expansion(number: Fraction, dtype: DType) -> tuple[float, float]:
    """`number`, below 1, as two floats. The first one's product with any exponent is exact."""
    places = 16 if dtype == FLOAT32 else 42
    high = Fraction(math.floor(number * 2**places), 2**places)
    return float(high), float(number - high)


def exp_limit(x: Value) -> float:
    """Far past overflow and underflow, and still in range for `scaled`."""
    return by_width(x, 170, 1400)


def clamped(x: Value) -> Value:
    return at_least(at_most(x, exp_limit(x)), -exp_limit(x))


def exp_parts(x: Value) -> tuple[Value, Value]:
    """`(p, n)` with `exp(x) = p * 2**n`, for an `x` within `exp_limit`."""
    ln2_high, ln2_low = short_expansion(coefficients.LN2, x.dtype)
    n = nearest_whole(x, 1 / LN2)
    r = fma(n, -ln2_low, fma(n, -ln2_high, x))
    return fma(polynomial(r, coefficients.EXP), r, 1), n


@emits(ew.EXP)
def exp(x: Value) -> Value:
    return scaled(*exp_parts(clamped(x)))


@emits(ew.EXP2)
def _exp2(x: Value) -> Value:
    x = clamped(x)
    n = nearest_whole(x, 1)
    r = x - n
    return scaled(fma(polynomial(r, coefficients.EXP2), r, 1), n)


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """`n`, and `r` as an exact part and a small one."""
    ln2_high, ln2_low = short_expansion(coefficients.LN2, x.dtype)
    n = nearest_whole(x, 1 / LN2)
    return n, fma(n, -ln2_high, x), n * -ln2_low


def _expm1_tail(high: Value, low: Value) -> Value:
    """`expm1(high + low) - high`."""
    r = high + low
    return fma(r * r, polynomial(r, coefficients.EXPM1), low)


def fine_exp_parts(x: Value, x_low: Value) -> tuple[Value, Value]:
    """`exp_parts` of a sum, close enough that a result that is a float comes out exactly."""
    n, high, low = _reduce(x)
    head, error = ordered_sum(1, high)
    return head + (error + _expm1_tail(high, low + x_low)), n


@emits(ew.EXPM1)
def expm1(x: Value) -> Value:
    n, high, low = _reduce(at_least(at_most(x, exp_limit(x)), -_NEGLIGIBLE_EXPONENT * LN2))
    head = 1 - power_of_two(-at_most(n, _NEGLIGIBLE_EXPONENT)) + high
    return copysign(scaled(head + _expm1_tail(high, low), n), x)


def hyperbolic_parts(x: Value, sign: int) -> tuple[Value, Value]:
    """`(p, n)` with `(exp(|x|) + sign * exp(-|x|)) / 2 = p * 2**n`."""
    n, high, low = _reduce(at_most(magnitude(x), exp_limit(x)))
    r = high + low
    square, terms = r * r, coefficients.EXPM1[format_of(x).width]
    even_tail = square * horner(square, terms[::2])
    odd_tail = fma(square * r, horner(square, terms[1::2]), low)
    mirrored = power_of_two(at_most(n, _NEGLIGIBLE_EXPONENT) * -2)
    even, odd = (1 + mirrored, 1 - mirrored)[::sign]
    tail = fma(even, even_tail, odd * odd_tail)
    if sign > 0:
        return exact_fma(odd, high, 1) + (mirrored + tail), n - 1
    return exact_fma(odd, high, even) + tail, n - 1


@emits(ew.SINH)
def sinh(x: Value) -> Value:
    return copysign(scaled(*hyperbolic_parts(x, -1)), x)


@emits(ew.COSH)
def _cosh(x: Value) -> Value:
    return scaled(*hyperbolic_parts(x, 1))


@emits(ew.TANH)
def _tanh(x: Value) -> Value:
    """With `t = tanh(r)`, `exp(2 x)` is `2**n (1 + t) / (1 - t)`: one polynomial serves all x."""
    size = at_most(magnitude(x), 20)
    large = size > _TANH_SERIES_END
    n = nearest_whole(size, 2 / LN2)
    t = odd_series(where(large, exact_fma(n, -LN2 / 2, size), size), coefficients.TANH)
    power = power_of_two(n)
    gap = (1 - t) / fma(power - 1, t, power + 1)
    return copysign(where(large, fma(gap, -2, 1), t), x)
