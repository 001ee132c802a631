"""Inverse trigonometric and hyperbolic functions of complex128 nodes.

The formulas are Kahan's, whose square roots put each branch cut on the side of the signed zero.
"""

from __future__ import annotations

import math

from irjit.ir import elementwise as ew
from irjit.ir.graph import Node

_HUGE = 1e307  # stands in for an infinite part, whose direction is all that matters


def _finite_parts(z: Node) -> tuple[Node, Node, Node]:
    """The two parts, and whether either was infinite."""
    x, y = ew.REAL(z), ew.IMAG(z)
    wide, tall = (ew.EQ(ew.ABS(part), math.inf) for part in (x, y))
    return (
        ew.SELECT(wide, ew.COPYSIGN(_HUGE, x), x),
        ew.SELECT(tall, ew.COPYSIGN(_HUGE, y), y),
        wide | tall,
    )


def _root(x: Node, y: Node) -> tuple[Node, Node]:
    root = ew.SQRT(ew.COMPLEX(x, y))
    return ew.REAL(root), ew.IMAG(root)


def _growth(sinh: Node, is_infinite: Node, direction: Node) -> Node:
    return ew.SELECT(is_infinite, ew.COPYSIGN(math.inf, direction), ew.ASINH(sinh))


def arcsin(z: Node) -> Node:
    x, y, is_infinite = _finite_parts(z)
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return ew.COMPLEX(ew.ATAN2(x, a * c - b * d), _growth(a * d - b * c, is_infinite, y))


def arccos(z: Node) -> Node:
    x, y, is_infinite = _finite_parts(z)
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return ew.COMPLEX(2 * ew.ATAN2(a, c), _growth(b * c - a * d, is_infinite, -y))


def arccosh(z: Node) -> Node:
    turned = arccos(z)
    return ew.COMPLEX(ew.ABS(ew.IMAG(turned)), ew.COPYSIGN(ew.REAL(turned), ew.IMAG(z)))


def arctanh(z: Node) -> Node:
    x, y, _ = _finite_parts(z)
    side = ew.COPYSIGN(1, x)
    distance = ew.HYPOT(1 - side * x, y)  # from the nearer pole
    size = 0.25 * ew.LOG1P(4 * side * x / distance / distance)
    beside_pole = 0.5 * (ew.LOG(ew.HYPOT(1 + side * x, y)) - ew.LOG(distance))
    angle = 0.5 * ew.ATAN2(y, 0.5 * ((1 - x) * (1 + x) - y * y))
    return ew.COMPLEX(side * ew.SELECT(distance < 1e-100, beside_pole, size), angle)


def _swapped(z: Node) -> Node:
    return ew.COMPLEX(ew.IMAG(z), ew.REAL(z))


def arcsinh(z: Node) -> Node:
    return _swapped(arcsin(_swapped(z)))


def arctan(z: Node) -> Node:
    return _swapped(arctanh(_swapped(z)))
