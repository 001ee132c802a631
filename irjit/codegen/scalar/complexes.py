"""Arithmetic and comparisons on complex numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from irjit.codegen.assembler import Complex, Value
from irjit.codegen.scalar.arithmetic import hypot
from irjit.codegen.scalar.dispatch import emits, select
from irjit.codegen.scalar.floats import fma, is_nan, like, magnitude, where
from irjit.ir import elementwise as ew

emits(ew.REAL, "c")(lambda z: z.real)
emits(ew.IMAG, "c")(lambda z: z.imag)
emits(ew.ABS, "c")(lambda z: hypot(z.real, z.imag))
emits(ew.NEG, "c")(lambda z: Complex(-z.real, -z.imag))
emits(ew.ADD, "c")(lambda a, b: Complex(a.real + b.real, a.imag + b.imag))
emits(ew.SUB, "c")(lambda a, b: Complex(a.real - b.real, a.imag - b.imag))
emits(ew.EQ, "c")(lambda a, b: a.real.eq(b.real) & a.imag.eq(b.imag))
emits(ew.NE, "c")(lambda a, b: a.real.ne(b.real) | a.imag.ne(b.imag))


def is_zero(z: Complex) -> Value:
    return z.real.eq(0) & z.imag.eq(0)


def number_like(z: Complex, number: complex) -> Complex:
    return Complex(like(z.real, number.real), like(z.real, number.imag))


@emits(ew.MUL, "c")
def multiply(a: Complex, b: Complex) -> Complex:
    """Fuses the products that NumPy's array loop fuses."""
    return Complex(fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real))


@emits(ew.SCALE, "c")
def _scale(a: Complex, b: Complex) -> Complex:
    return select(is_zero(a) | is_zero(b), number_like(a, 0), multiply(a, b))


@emits(ew.DIV, "c")
def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing. Zero divides each part by itself."""
    mostly_real = magnitude(b.real) >= magnitude(b.imag)
    large, small = select(mostly_real, b, Complex(b.imag, b.real))
    first, second = select(mostly_real, a, Complex(a.imag, a.real))
    ratio = small / large
    by_zero = is_zero(b)
    scale = 1 / where(by_zero, 0, large + small * ratio)
    imag = where(mostly_real, second - first * ratio, first * ratio - second)
    top = select(by_zero, a, Complex(first + second * ratio, imag))
    return Complex(top.real * scale, top.imag * scale)


def _precedes(compare: Callable[[Value, Value], Value], a: Complex, b: Complex) -> Value:
    """Real parts decide first. Nothing with a NaN in it is ordered."""
    ordered = ~(is_nan(a.imag) | is_nan(b.imag))
    return (a.real < b.real) & ordered | a.real.eq(b.real) & compare(a.imag, b.imag)


emits(ew.LT, "c")(partial(_precedes, operator.lt))
emits(ew.LE, "c")(partial(_precedes, operator.le))


@emits(ew.MAXIMUM, "c")
def _maximum(a: Complex, b: Complex) -> Complex:
    return select(is_nan(a.real) | is_nan(a.imag) | _precedes(operator.le, b, a), a, b)


@emits(ew.MINIMUM, "c")
def _minimum(a: Complex, b: Complex) -> Complex:
    return select(is_nan(a.real) | is_nan(a.imag) | _precedes(operator.le, a, b), a, b)
