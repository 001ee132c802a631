"""Sine, cosine, tangent and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from irjit.codegen.assembler import POINTER, Value
from irjit.codegen.scalar import coefficients
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.floats import (
    at_least,
    bits,
    by_width,
    copysign,
    exact_fma,
    expansion,
    flip_sign,
    fma,
    format_of,
    is_negative,
    like,
    magnitude,
    odd_series,
    ordered_sum,
    polynomial,
    sqrt,
    two_product,
    two_sum,
    where,
)
from irjit.codegen.scalar.rare import lane_by_lane, unless_rare
from irjit.ir import elementwise as ew
from irjit.ir.types import FLOAT64, INDEX

_HALF_PI = coefficients.PI / 2
_WINDOW = 192  # bits of 2 / pi that decide the last two bits of a quadrant, and its fraction


class Angle(NamedTuple):
    """`quadrant * pi / 2 + rest`."""

    quadrant: Value  # unsigned; only its last two bits count
    rest: Value
    fine_rest: Callable[[], tuple[Value, Value]]


def _reduce(x: Value) -> Angle:
    rounder = format_of(x).rounder
    shifted = fma(x, 2 / math.pi, rounder)
    n = shifted - rounder
    first, second, third = expansion(-_HALF_PI, x.dtype, 3)
    exact = exact_fma(n, first, x)

    def fine_rest() -> tuple[Value, Value]:
        product, product_low = two_product(n, second)
        high, low = two_sum(exact, product)
        return ordered_sum(high, fma(n, third, low + product_low))

    return Angle(bits(shifted), fma(n, third, exact_fma(n, second, exact)), fine_rest)


def _reduce_huge(x: Value) -> Angle:
    """Payne and Hanek's method, for one positive scalar: multiply its significand by just those
    bits of 2 / pi that give neither a multiple of 4 nor something negligible."""
    function, word = x.function, bits(at_least(x.to(FLOAT64), 1))

    def wide(text: str) -> str:
        return function.emit(text, INDEX).ref

    exponent = (word >> 52 & 0x7FF).bitcast(INDEX) - 1075
    place = at_least(coefficients.TWO_OVER_PI_PLACES - (_WINDOW - 2) - exponent, 0)
    digits = coefficients.TWO_OVER_PI.to_bytes(coefficients.TWO_OVER_PI_PLACES // 8 + 32, "little")
    table = Value(function, function.module.constant(digits), POINTER)
    window = wide(f"load i256, {function.offset(table, place >> 3)}, align 1")
    window = wide(f"lshr i256 {window}, {wide(f'zext {place & 7} to i256')}")
    significand = wide(f"zext {word & (1 << 52) - 1 | 1 << 52} to i256")
    product = wide(f"mul i256 {window}, {significand}")

    def leading(skipped: int) -> Value:
        shifted = wide(f"lshr i256 {product}, {_WINDOW - 64 - skipped}")
        return function.emit(f"trunc i256 {shifted} to i64", INDEX)

    pieces = [leading(2) >> 12, *(leading(2 + 52 * k) >> 12 & (1 << 52) - 1 for k in (1, 2))]
    top, middle, bottom = (p.to(FLOAT64) * 2.0 ** (-52 * k) for k, p in enumerate(pieces, 1))
    fraction, fraction_low = two_sum(top, middle)
    half_pi, half_pi_low = expansion(_HALF_PI, FLOAT64)
    high, low = two_product(fraction, half_pi)
    high, low = ordered_sum(high, low + (fraction_low + bottom) * half_pi + fraction * half_pi_low)
    rest = high.to(x.dtype) + (x - x)
    quadrant = (leading(0) + (1 << 61) >> 62).to(format_of(x).unsigned)
    return Angle(quadrant, rest, lambda: (rest, (high - rest.to(FLOAT64) + low).to(x.dtype)))


def _sine(angle: Angle, quarter_turns: int = 0) -> Value:
    r, quadrant = angle.rest, angle.quadrant + quarter_turns
    square = r * r
    cosine = fma(polynomial(square, coefficients.COS), square, 1)
    value = where((quadrant & 1).ne(0), cosine, odd_series(r, coefficients.SIN))
    return flip_sign(value, quadrant << format_of(r).width - 2)


def _cosine(angle: Angle) -> Value:
    return _sine(angle, 1)


def _tangent(angle: Angle) -> Value:
    r, r_low = angle.fine_rest()
    square = r * r
    tail = fma(r * square, polynomial(square, coefficients.TAN), fma(r_low, square, r_low))
    high, low = ordered_sum(r, tail)
    inverse = -1 / high
    cotangent = fma(inverse, fma(inverse, low, exact_fma(inverse, high, 1)), inverse)
    return where((angle.quadrant & 1).ne(0), cotangent, high)


def _periodic(finish: Callable[[Angle], Value], size: Value) -> Value:
    def of_huge(x: Value) -> Value:
        return lane_by_lane(lambda lane: finish(_reduce_huge(lane)), [x])

    of_huge.__name__ = f"huge{finish.__name__}"
    rare = size > by_width(size, 2.0**17, 2.0**39)
    return unless_rare(finish(_reduce(size)), rare, of_huge, size)


@emits(ew.SIN)
def sin(x: Value) -> Value:
    return flip_sign(_periodic(_sine, magnitude(x)), x)


@emits(ew.COS)
def cos(x: Value) -> Value:
    return _periodic(_cosine, magnitude(x))


@emits(ew.TAN)
def tan(x: Value) -> Value:
    return flip_sign(_periodic(_tangent, magnitude(x)), x)


def _eighth_turns_plus(count: Value, r: Value, square: Value, series: Value) -> Value:
    """`count * pi / 4 + r + r * square * series`."""
    high, low = expansion(_HALF_PI / 2, r.dtype)
    return fma(count, high, r + fma(r * square, series, count * low))


def _arcsine_parts(x: Value) -> tuple[Value, Value, Value, Value]:
    """Beyond 1/2, `acos(|x|)` is twice the arcsine of `sqrt((1 - |x|) / 2)`."""
    size = magnitude(x)
    large = size > 0.5
    square = where(large, fma(size, -0.5, 0.5), x * x)
    r = where(large, sqrt(square) * -2, size)
    return large, r, square, polynomial(square, coefficients.ASIN)


@emits(ew.ASIN)
def _asin(x: Value) -> Value:
    large, r, square, series = _arcsine_parts(x)
    return copysign(_eighth_turns_plus(where(large, 2, like(x, 0)), r, square, series), x)


@emits(ew.ACOS)
def _acos(x: Value) -> Value:
    large, r, square, series = _arcsine_parts(x)
    count = where(large, 2 - copysign(2, x), 2)
    return _eighth_turns_plus(count, -flip_sign(r, x), square, series)


def _angle(rise: Value, run: Value, leftward: Value | None = None) -> Value:
    """The angle of a point with no negative coordinate, or of its mirror image."""
    steep = rise > run
    small, large = where(steep, run, rise), where(steep, rise, run)
    diagonal = small + small > large
    r = where(diagonal, small - large, small) / where(diagonal, small + large, large)
    count = where(diagonal, 1, where(steep, 2, like(r, 0)))
    if leftward is not None:
        count, steep = where(leftward, 4 - count, count), steep ^ leftward
    square = r * r
    series = polynomial(square, coefficients.ATAN)
    return _eighth_turns_plus(count, where(steep, -r, r), square, series)


@emits(ew.ATAN)
def _atan(x: Value) -> Value:
    return copysign(_angle(magnitude(x), like(x, 1)), x)


def _extreme_angle(rise: Value, x: Value) -> Value:
    """For the origin, and for points so far out that the coordinates' sum overflows."""
    origin = rise.eq(0) & x.eq(0)
    corner = rise.eq(math.inf) & magnitude(x).eq(math.inf)
    run = where(origin | corner, 1, magnitude(x) * 0.25)
    return _angle(where(corner, 1, rise * 0.25), run, is_negative(x))


@emits(ew.ATAN2)
def atan2(y: Value, x: Value) -> Value:
    rise, run = magnitude(y), magnitude(x)
    rare = (rise + run).eq(0) | (rise + run).eq(math.inf)
    return copysign(
        unless_rare(_angle(rise, run, is_negative(x)), rare, _extreme_angle, rise, x), y
    )
