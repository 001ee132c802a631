"""Derivative and batching rules for partitions."""

from __future__ import annotations

from collections.abc import Sequence

from irjit.ir import build, matrices, ops, ordering, selection
from irjit.ir.graph import Node, Op
from irjit.ir.sizes import Size
from irjit.transforms.rules import batch_rule, jvp_rule

Nodes = Sequence[Node]


@jvp_rule(selection.PARTITION)
def _partition_jvp(out: Nodes, operands: Nodes, tangents: Nodes) -> Nodes:
    """Elements of equal rank correspond. `argpartition` would arrange them in another way."""
    before, after = (ordering.argsort(x, stable=False) for x in (operands[0], out[0]))
    leading = [build.iota(after.shape, axis) for axis in range(after.ndim - 1)]
    origins = ops.SCATTER(ops.EMPTY(type=before.type), before, *leading, after, combine=None)
    return [matrices.take_along_rows(tangents[0], origins)]


@batch_rule(selection.PARTITION, selection.ARGPARTITION)
def _batch_partition(op: Op, operands: Nodes, batched: Sequence[bool], size: Size) -> Nodes:
    x, kth = operands
    if not batched[1]:
        return op(x, kth).results
    return selection.by_sorting(op, x if batched[0] else build.broadcast(x, (size, *x.shape)))
