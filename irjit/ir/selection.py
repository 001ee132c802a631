"""Routines that do less work than the sort or the scan that would give the same answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irjit.ir import build, elementwise as ew, ops, ordering, sizes
from irjit.ir.graph import Node, Op
from irjit.ir.sizes import Size
from irjit.ir.types import INDEX, ArrayType

_FEW = 32  # Up to here, generated code beats a call.


def _selecting(function: Any) -> Any:
    return lambda x, kth: (function(x, np.clip(kth, 0, x.shape[-1] - 1)),)


# Along the last axis, element `kth` is where a sort puts it, with nothing larger before it and
# nothing smaller after it. `kth` is an int64 scalar, and is clamped if out of range.
PARTITION = ops.Extern(
    "partition", infer=lambda x, kth: (x.type,), reference=_selecting(np.partition)
)
ARGPARTITION = ops.Extern(
    "argpartition",
    infer=lambda x, kth: (ArrayType(INDEX, x.shape),),
    reference=_selecting(np.argpartition),
)


def by_sorting(op: Op, x: Node) -> list[Node]:
    """A sorted array is partitioned about every position."""
    return [ordering.sort(x) if op is PARTITION else ordering.argsort(x, stable=False)]


def _positions_by_scan(mask: Node, count: Size) -> list[Node]:
    marks = build.cast(mask, INDEX)
    # Every element is written, with no branch to mispredict. The last in each slot is a true one.
    slots = ops.CUMULATIVE(marks, axis=0, combine=ew.ADD) - marks
    blank = ops.EMPTY(type=ArrayType(INDEX, (count,)))
    return [ops.SCATTER(blank, build.iota(marks.shape, 0), slots, combine=None)]


def _positions_among_few(mask: Node, *, count: Size) -> list[Node] | None:
    return _positions_by_scan(mask, count) if sizes.known_le(mask.shape[0], _FEW) else None


# Where a vector of bools is true, which is in `count` places.
TRUE_POSITIONS = ops.Extern(
    "true_positions",
    infer=lambda mask, *, count: (ArrayType(INDEX, (count,)),),
    reference=lambda mask, *, count: (np.flatnonzero(mask),),
    expand=_positions_among_few,
)


def in_parallel_steps(op: Op, operands: Sequence[Node], attrs: Any) -> list[Node] | None:
    """The results of one of these routines by a sort or a scan, which suit a GPU better."""
    if op is TRUE_POSITIONS:
        return _positions_by_scan(operands[0], attrs["count"])
    return by_sorting(op, operands[0]) if op in (PARTITION, ARGPARTITION) else None
