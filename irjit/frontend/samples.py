"""Plausible values of nodes in the call that is being traced, on which host calls are tried."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from irjit.ir import ops, sizes
from irjit.ir.graph import Node
from irjit.ir.types import OBJECT

if TYPE_CHECKING:
    from irjit.frontend.outside import Outside

_SOME_SIZE = 4
_MOST_STEPS = 2_000  # nodes evaluated for one value; the rest are made up


class Sampler:
    def __init__(self, known: dict[Node, Any]) -> None:
        self.known = known

    @staticmethod
    def of(outside: Outside) -> Sampler:
        return Sampler(outside.inputs.samples)

    def value(self, root: Node) -> Any:
        """The node's value where that is cheap to find. A loop is taken to have run no trip."""
        found: dict[Node, Any] = {}
        pending = [root]
        while pending:
            node = pending.pop()
            inputs = self._inputs(node) if len(found) < _MOST_STEPS else ()
            if missing := [x for x in inputs if x not in found]:
                pending += [node, *missing]
            elif node not in found:
                found[node] = self._evaluate(node, found, bool(inputs) or not node.inputs)
        return found[root]

    def _inputs(self, node: Node) -> tuple[Node, ...]:
        if self.known.get(node) is not None or node.effect or node.bodies:
            return ()
        if node.op is ops.RESULT and node.operands[0].op is ops.LOOP:
            return (node.operands[0].operands[node.attrs["index"]],)
        return node.inputs

    def _evaluate(self, node: Node, found: dict[Node, Any], has_inputs: bool) -> Any:
        given = self.known.get(node)
        if given is not None:
            return given if node.dtype == OBJECT else np.asarray(given, node.dtype)

        def resolve(dim: sizes.Dim) -> sizes.Size:
            return sizes.substitute(dim, lambda v: int(found[v]) if v in found else None)

        try:
            if node.op is ops.RESULT and node.operands[0].op is ops.LOOP:
                return found[self._inputs(node)[0]]
            operands = [found[x] for x in node.operands]
            if node.op is ops.RESULT:
                return np.asarray(operands[0][node.attrs["index"]], node.dtype)
            if has_inputs and node.op.reference is not None and not node.effect:
                attrs = {name: sizes.map_sizes(x, resolve) for name, x in node.attrs.items()}
                value = node.op.reference(*operands, **attrs)
                return value if isinstance(node.type, tuple) else np.asarray(value, node.dtype)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            pass  # The real run would have stopped at a check before this.
        return None if isinstance(node.type, tuple) else self.made_up(node)

    def made_up(self, node: Node) -> Any:
        """A harmless value of the node's type: positive, rising, and far from singular."""
        if node.dtype == OBJECT:
            return self.known[node]

        def size_of(variable: Any) -> int:
            given = self.known.get(variable)
            return _SOME_SIZE if given is None else int(given)

        shape = [max(int(sizes.substitute(n, size_of)), 0) for n in node.shape]  # type: ignore[arg-type]
        if node.dtype.kind not in "fc":
            return np.ones(shape, node.dtype)
        if len(shape) >= 2 and shape[-1] == shape[-2]:
            return np.broadcast_to(0.5 * np.eye(shape[-1]) + 0.1, shape).astype(node.dtype)
        return np.linspace(0.25, 0.75, int(np.prod(shape))).reshape(shape).astype(node.dtype)
