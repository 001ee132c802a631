"""Both modes of differentiation for elementwise ops, from their one list of partials."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irjit.ir import build, elementwise as ew, ops
from irjit.ir.graph import Node
from irjit.transforms.rules import (
    MULTILINEAR,
    Tangent,
    dense,
    is_zero,
    jvp_rule,
    linear,
    total,
    transpose_rule,
)


def _number(x: Any) -> Any:
    """The one finite value that `x` has throughout, or None."""
    if isinstance(x, Node):
        x = x.attrs["value"][()] if ops.is_fill(x) else None
    return x if x is not None and np.isfinite(x) else None


def _is_stepwise(partial: Node) -> bool:
    """Whether this only chooses among constants, as the slope of `maximum` or `abs` does."""
    choices = partial.operands[1:]
    return partial.op is ew.SELECT and all(
        _number(x) is not None or (x.op is ew.SELECT and all(map(ops.is_fill, x.operands[1:])))
        for x in choices
    )


def negated(x: Node) -> Node:
    return x.operands[0] if x.op is ew.NEG else _times_number(x, -1) if ops.is_fill(x) else -x


def _times_number(x: Node, factor: Any) -> Node:
    """Constant factors are merged, as they often cancel: the 2 and the half of a square."""
    if factor == 1:
        return x
    if ops.is_fill(x):
        return build.full(x.attrs["value"] * factor, x.shape, x.dtype)
    if x.op is ew.NEG:
        return _times_number(x.operands[0], -factor)
    if x.op is ew.MUL and (earlier := _number(x.operands[1])) is not None:
        if _is_moderate(earlier) and _is_moderate(factor):
            return _times_number(x.operands[0], earlier * factor)
    return -x if factor == -1 else x * factor


def _is_moderate(factor: Any) -> bool:
    """Whether a product of two such numbers is safe in any float."""
    return bool(1 / 64 <= abs(factor) <= 64)


def times(tangent: Node, partial: Any, absorbing: bool = True) -> Tangent:
    """`tangent * partial`, in which an exact zero wins over NaN and infinity if `absorbing`."""
    if partial is None or is_zero(tangent):
        return None
    if (factor := _number(partial)) is not None:
        return None if factor == 0 else _times_number(tangent, factor)
    if _is_stepwise(partial):
        choices = (dense(times(tangent, x), tangent) for x in partial.operands[1:])
        return ew.SELECT(partial.operands[0], *choices)
    if (factor := _number(tangent)) is not None:
        return _times_number(partial, factor)
    if partial.op is ew.NEG:
        return times(negated(tangent), partial.operands[0], absorbing)
    if tangent.op is ew.NEG and tangent.operands[0].op is not ops.VIEW:
        product = times(tangent.operands[0], partial, absorbing)
        return product and -product  # outermost, where a sum takes it for nothing
    return ew.SCALE(tangent, partial) if absorbing else tangent * partial


def push_forward(
    op: ew.Elementwise, out: Node, operands: Sequence[Node], tangents: Sequence[Tangent]
) -> Tangent:
    assert op.partials is not None
    pairs = zip(tangents, op.partials(out, *operands))
    found = total(*(times(t, partial) for t, partial in pairs if t is not None))
    return None if found is None else build.cast(found, out.dtype)


def pull_back(
    op: ew.Elementwise,
    out: Node,
    operands: Sequence[Node],
    cotangent: Node,
    wanted: Sequence[bool],
    absorbing: bool,
) -> list[Tangent]:
    assert op.partials is not None
    cotangent = build.cast(cotangent, operands[-1].dtype)
    pairs = zip(wanted, op.partials(out, *operands))
    return [times(cotangent, partial, absorbing) if want else None for want, partial in pairs]


for _op in (ew.COPY, ew.CAST, ew.REAL, ew.IMAG, ew.COMPLEX):
    linear(_op)
MULTILINEAR.add(ew.SELECT)


@jvp_rule(ew.SELECT)
def _select_tangent(out: Node, operands: Sequence[Node], tangents: Sequence[Tangent]) -> Node:
    return ew.SELECT(operands[0], dense(tangents[1], out), dense(tangents[2], out))


@transpose_rule(ew.SELECT)
def _select(cotangent: Node, operands: Sequence[Node], wanted: Sequence[bool]) -> list[Tangent]:
    chosen = operands[0]
    return [None, ew.SELECT(chosen, cotangent, 0), ew.SELECT(chosen, 0, cotangent)]


@transpose_rule(ew.COPY, ew.CAST, ew.REAL)
def _convert(cotangent: Node, operands: Sequence[Node], wanted: Any, **attrs: Any) -> list[Node]:
    return [build.cast(cotangent, operands[0].dtype)]


@transpose_rule(ew.IMAG)
def _imag(cotangent: Node, operands: Sequence[Node], wanted: Any) -> list[Node]:
    return [ew.COMPLEX(0, -cotangent)]


@transpose_rule(ew.COMPLEX)
def _complex(cotangent: Node, operands: Sequence[Node], wanted: Any) -> list[Node]:
    parts = (ew.REAL(cotangent), -ew.IMAG(cotangent))
    return [build.cast(part, operands[0].dtype) for part in parts]
