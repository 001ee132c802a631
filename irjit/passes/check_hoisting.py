"""Tests a scalar loop's bounds checks once, before it. If that fails, the checked loop runs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from irjit.ir import build, elementwise as ew, ops, sizes
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node
from irjit.ir.sizes import Size
from irjit.ir.types import INDEX, ArrayType
from irjit.passes.fusion import is_tiny

_PASSING_ARRAYS_ON = (ops.PARAM, ops.RESULT, ops.UPDATE, ops.VIEW)


def hoist_checks(graph: Graph) -> Graph:
    return _Hoister().run(graph) if any(map(_margins_of_checks, graph.walk())) else graph


def _margins_of_checks(node: Node) -> dict[Node, list[Size]]:
    is_checked = node.op is ops.LOOP and node.effect and _is_scalar_loop(node)
    return dict(_hoistable(node, node.attrs["body"])) if is_checked else {}


class _Hoister(Copier):
    def visit(self, node: Node) -> Node | Sequence[Node]:
        margins = _margins_of_checks(node)
        if not margins:
            return super().visit(node)
        least = dict.fromkeys(self.sizes(margin) for found in margins.values() for margin in found)
        tests = [build.size_value(margin) >= 0 for margin in least]
        return build.cond(
            functools.reduce(ew.AND, tests),
            lambda: _Without(self, set(margins)).loop(node),
            lambda: _Without(self, set()).loop(node),
        )


class _Without(Copier):
    def __init__(self, outer: Copier, checks: set[Node]) -> None:
        super().__init__()
        self.copies, self.checks = outer.copies, checks

    def visit(self, node: Node) -> Node | Sequence[Node]:
        return () if node in self.checks else super().visit(node)

    def loop(self, node: Node) -> list[Node]:
        self.copy(node)
        return [self[result] for result in node.results]


def _is_scalar_loop(node: Node) -> bool:
    """Beside work on whole arrays, a check costs nothing."""
    return all(
        isinstance(x.type, tuple) or x.op in _PASSING_ARRAYS_ON or is_tiny(x.type.size)
        for x in node.attrs["body"].walk()
    )


def _hoistable(loop: Node, graph: Graph) -> Iterator[tuple[Node, list[Size]]]:
    """The checks in `graph` that pass on every trip if some sizes are not negative."""
    for node in graph.nodes:
        if node.op is ops.CHECK and (margins := _margins(node.operands[0])) is not None:
            least = [_least(margin, loop) for margin in margins]
            if all(x is not None and not sizes.known_lt(x, 0) for x in least):
                yield node, [x for x in least if x is not None]
        # A branch on the index is likely there to keep it in range.
        elif node.op is not ops.COND or not _compares_sizes(node.operands[0]):
            for body in node.bodies:
                yield from _hoistable(loop, body)


def _compares_sizes(test: Node) -> bool:
    if test.op in (ew.AND, ew.OR, ew.NOT):
        return any(map(_compares_sizes, test.operands))
    return test.op is ops.RESULT or any(
        x.op in (ops.PARAM, ops.SIZE) and x.dtype == INDEX for x in test.operands
    )


def _margins(test: Node) -> list[Size] | None:
    """Sizes that are all at least 0 just when `test` holds."""
    if test.op is ew.AND:
        left, right = map(_margins, test.operands)
        return None if left is None or right is None else left + right
    if test.op not in (ew.LT, ew.LE) or test.operands[0].type != ArrayType(INDEX):
        return None
    low, high = map(ops.as_size, test.operands)
    margin = high - low - (test.op is ew.LT)
    return [margin] if -(2**63) < sizes.lowest(margin) and sizes.highest(margin) < 2**63 else None


def _least(size: Size, loop: Node) -> Size | None:
    """The least value of `size` over all trips, in terms of what is known before the loop."""
    while inner := [v for v in sizes.variables(size) if _is_inside(v, loop.attrs["body"])]:
        index = max(inner, key=lambda v: v.key)
        step = sizes.slope(size, index)
        is_index = isinstance(index, Node) and index in index.graph.params[:1]
        if not is_index or step is None:
            return None
        if not (sizes.known_le(0, step) or sizes.known_le(step, 0)):
            return None
        size = sizes.substitute(size, {index: index.bounds[not sizes.known_le(0, step)]}.get)
    return size if -(2**63) < sizes.lowest(size) and sizes.highest(size) < 2**63 else None


def _is_inside(variable: sizes.Variable, body: Graph) -> bool:
    return isinstance(variable, Node) and body.encloses(variable.graph)
