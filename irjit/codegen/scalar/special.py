"""The error function, the gamma function and their relatives."""

from __future__ import annotations

import math

from irjit.codegen.assembler import Value
from irjit.codegen.scalar import coefficients
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.exponential import fine_exp_parts, short_expansion
from irjit.codegen.scalar.exponents import scaled, split
from irjit.codegen.scalar.floats import (
    at_most,
    by_width,
    copysign,
    exact_fma,
    expansion,
    fma,
    is_finite,
    magnitude,
    polynomial,
    rounded,
    sqrt,
    two_product,
    two_sum,
    where,
)
from irjit.codegen.scalar.logarithm import log, log_near_one
from irjit.codegen.scalar.rare import unless_rare
from irjit.codegen.scalar.trigonometric import sin, tan
from irjit.ir import elementwise as ew
from irjit.ir.types import FLOAT64

_ASYMPTOTIC = 4  # from here on, the gamma functions use series in 1 / x
_ERFINV_TAIL = 6.25


@emits(ew.ERF)
def _erf(x: Value) -> Value:
    size = at_most(magnitude(x), by_width(x, 4, 6))
    near = fma(polynomial(size * size, coefficients.ERF), size, size)
    root = polynomial(size - 1, coefficients.ERFC_ROOT)
    square = root * root
    return copysign(where(size < 1, near, fma(-square, square, 1)), x)


@emits(ew.ERFC)
def _erfc(x: Value) -> Value:
    size = at_most(magnitude(x), by_width(x, 10.2, 27.4))
    w = size / (size + 3)
    excess = w * polynomial(w - 0.5, coefficients.ERFC)
    gaussian, n = fine_exp_parts(*two_product(-size, size))
    divisor = fma(size, 2, 1)
    tail = scaled(fma(gaussian, excess, gaussian) / divisor, n)
    return where(x < 0, 2 - tail, tail)


def _erfinv_tail(w: Value) -> Value:
    return where(w.eq(math.inf), w, polynomial(sqrt(w) - 3.5, coefficients.ERFINV_TAIL))


@emits(ew.ERFINV)
def _erfinv(x: Value) -> Value:
    w = -log(exact_fma(-x, x, 1))
    ratio = unless_rare(polynomial(w - 2, coefficients.ERFINV), w > _ERFINV_TAIL, _erfinv_tail, w)
    return fma(x, ratio, 0)  # SciPy gives 0.0 for -0.0


def _gamma_ranges(x: Value) -> tuple[Value, Value, Value, Value]:
    """Whether `x` is small, and so is moved up by one, or large; how far it then lies past 1;
    and the variable of the polynomial for its range."""
    small, large = x < 0.5, x >= _ASYMPTOTIC
    past_one = where(small, x, x - 1)
    return small, large, past_one, where(large, 1, past_one - 0.5) / where(large, x, past_one + 2.5)


def _positive_lgamma(x: Value) -> Value:
    mantissa, n = split(x)
    ln2_high, ln2_low = short_expansion(coefficients.LN2, x.dtype)
    log_low = fma(n, ln2_low, log_near_one(mantissa - 1))
    small, large, past_one, t = _gamma_ranges(x)
    zeros = exact_fma(past_one, past_one, -past_one)
    minus_log = where(small, fma(n, -ln2_high, -log_low), 0)
    near = fma(zeros, polynomial(t, coefficients.LGAMMA), minus_log)
    series = fma(t, polynomial(t * t, coefficients.STIRLING), (math.log(2 * math.pi) - 1) / 2)
    return where(large, fma(x - 0.5, fma(n, ln2_high, -1) + log_low, series), near)


def _half_turns(x: Value) -> Value:
    """`pi x`, less the nearest multiple of pi."""
    return (x - rounded(x, "rint")) * math.pi


def _negative_lgamma(x: Value) -> Value:
    size = -x.to(FLOAT64)
    sine = magnitude(sin(_half_turns(size))) / math.pi
    reflected = -log(sine * size) - _positive_lgamma(size)
    return where(is_finite(x), where(size < 2.0**-60, -log(size), reflected).to(x.dtype), x)


@emits(ew.LGAMMA)
def _lgamma(x: Value) -> Value:
    return unless_rare(_positive_lgamma(x), x < 0, _negative_lgamma, x)


def _positive_digamma(x: Value) -> Value:
    small, large, past_one, t = _gamma_ranges(x)
    root, root_low = expansion(coefficients.DIGAMMA_ROOT - 1, x.dtype)
    past_root, past_root_low = two_sum(past_one, -root)
    ratio = polynomial(t, coefficients.DIGAMMA)
    near = fma(past_root, ratio, fma(past_root_low - root_low, ratio, where(small, -1 / x, 0)))
    far = fma(t, fma(t, polynomial(t * t, coefficients.DIGAMMA_TAIL), -0.5), log(x))
    return where(large, far, near)


def _negative_digamma(x: Value) -> Value:
    wide = x.to(FLOAT64)
    angle = _half_turns(wide)
    reflected = _positive_digamma(1 - wide) - math.pi / tan(angle)
    return where(angle.eq(0), math.nan, reflected).to(x.dtype)


@emits(ew.DIGAMMA)
def _digamma(x: Value) -> Value:
    return unless_rare(_positive_digamma(x), x < 0, _negative_digamma, x)


def _positive_trigamma(x: Value) -> Value:
    v = 3 / (x + 3)
    return 1 / x / x + fma(v, polynomial(0.5 - v, coefficients.TRIGAMMA), 1) / (x + 0.5)


def _negative_trigamma(x: Value) -> Value:
    wide = x.to(FLOAT64)
    cosecant = math.pi / sin(_half_turns(wide))
    reflected = cosecant * cosecant - _positive_trigamma(1 - wide)
    return where(is_finite(x), reflected, math.inf).to(x.dtype)


@emits(ew.TRIGAMMA)
def _trigamma(x: Value) -> Value:
    return unless_rare(_positive_trigamma(x), x < 0, _negative_trigamma, x)
