"""Powers and roots."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeVar

from irjit.codegen.assembler import Local, Value
from irjit.codegen.scalar import coefficients
from irjit.codegen.scalar.arithmetic import unsigned
from irjit.codegen.scalar.dispatch import emits
from irjit.codegen.scalar.exponential import clamped, exp_limit, fine_exp_parts
from irjit.codegen.scalar.exponents import nearest_whole, power_of_two, scaled, split
from irjit.codegen.scalar.floats import (
    bits,
    bits_of,
    copysign,
    exact_fma,
    fma,
    format_of,
    is_finite,
    like,
    magnitude,
    polynomial,
    rounded,
    sqrt,
    two_product,
    where,
)
from irjit.codegen.scalar.logarithm import fine_log
from irjit.codegen.scalar.rare import any_lane, unless_rare
from irjit.ir import elementwise as ew
from irjit.ir.types import FLOAT64

T = TypeVar("T")

_MOST_PLAIN_FACTORS = 5  # each product can add a ULP
_MOST_FACTORS = 64


def repeated_product(x: T, count: int, multiply: Callable[[T, T], T]) -> T:
    """`x` to a positive power, by squaring."""
    product = x
    for digit in f"{count:b}"[1:]:
        product = multiply(product, product)
        if digit == "1":
            product = multiply(product, x)
    return product


@emits(ew.POW, "iu")
def _integer_power(x: Value, exponent: Value) -> Value:
    if exponent.known is not None:
        count = int(exponent.known)
        return repeated_product(x, count, operator.mul) if count > 0 else like(x, 1)
    product, square, digits = Local(like(x, 1)), Local(x), Local(unsigned(exponent))
    with x.function.forever() as go_on_if:
        go_on_if(any_lane(digits.get().ne(0)))
        product.set(product.get() * where((digits.get() & 1).ne(0), square.get(), 1))
        square.set(square.get() * square.get())
        digits.set(digits.get() >> 1)
    return product.get()


def _exponent_of_e(x: Value, y: Value) -> tuple[Value, Value]:
    """`y log(x)` as a sum of two floats."""
    log_high, log_low = fine_log(x)
    high, low = two_product(log_high, y)
    return high, fma(log_low, y, low)


def _any_power(x: Value, y: Value) -> Value:
    """With all of C's special cases."""
    size = magnitude(x)
    high, low = _exponent_of_e(size, y)
    n = split(size)[1]
    high = where(is_finite(n), high, n * y)
    low = where(is_finite(n) & (magnitude(high) < exp_limit(x)), low, 0)
    result = scaled(*fine_exp_parts(clamped(high), low))
    result = where(y.eq(0) | size.eq(1) & (y.eq(y) | (x > 0)), 1, result)
    whole, half = rounded(y, "rint").eq(y), y * 0.5
    result = where(whole & rounded(half, "rint").ne(half), copysign(result, x), result)
    return where(~whole & (x < 0) & (x > -math.inf), math.nan, result)


def _pair_product(a: tuple[Value, Value], b: tuple[Value, Value]) -> tuple[Value, Value]:
    high, low = two_product(a[0], b[0])
    for large, small in ((a[0], b[1]), (b[0], a[1])):
        low = low if small.known == 0 else fma(large, small, low)
    return high, low


def _by_products(x: Value, exponent: float) -> Value:
    """`x` to a whole or half power, where no step overflows or underflows."""
    count = int(abs(exponent))
    if not count:
        product = like(x, 1)
    elif abs(exponent) <= _MOST_PLAIN_FACTORS - 1 - (exponent % 1 > 0):
        product = repeated_product(x, count, operator.mul)
    elif x.dtype != FLOAT64:
        product = repeated_product(x.to(FLOAT64), count, operator.mul).to(x.dtype)
    else:
        product = operator.add(*repeated_product((x, like(x, 0)), count, _pair_product))
    if exponent % 1:
        product = product * sqrt(x)
    return product if exponent > 0 else 1 / product


def _constant_power(x: Value, y: Value) -> Value:
    exponent = float(y.known)
    if exponent == 0:
        return like(x, 1)
    if exponent == -1:
        return 1 / x
    if exponent == 0.5:
        return sqrt(x)
    if exponent.is_integer() and 0 < exponent <= _MOST_PLAIN_FACTORS:
        return repeated_product(x, int(exponent), operator.mul)
    format = format_of(x)
    reach = 2.0 ** ((format.bias - format.fraction - 2) // max(abs(exponent), 1))
    size = magnitude(x) if exponent.is_integer() else x
    start = bits_of(1 / reach, x)
    rare = bits(size) - start > bits_of(reach, x) - start
    return unless_rare(_by_products(x, exponent), rare, _any_power, x, y)


@emits(ew.POW)
def _power(x: Value, y: Value) -> Value:
    if y.known is not None and abs(y.known) <= _MOST_FACTORS and y.known % 0.5 == 0:
        return _constant_power(x, y)
    high, low = _exponent_of_e(x, y)
    rare = ~(magnitude(high) < exp_limit(x))
    return unless_rare(scaled(*fine_exp_parts(high, low)), rare, _any_power, x, y)


@emits(ew.CBRT)
def _cube_root(x: Value) -> Value:
    mantissa, n = split(magnitude(x))
    third = nearest_whole(n - 1, 1 / 3)
    y = mantissa * power_of_two(fma(third, -3, n))
    root = polynomial(y, coefficients.CBRT)
    cube = root * root * root
    root = fma(root, (y - cube) / fma(cube, 2, y), root)  # Halley's step triples the digits
    square, square_low = two_product(root, root)
    root = root - fma(square_low, root, exact_fma(square, root, -y)) / (3 * square)
    return where(is_finite(n), copysign(root * power_of_two(third), x), x)
