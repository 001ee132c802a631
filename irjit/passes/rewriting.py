"""The engine behind the local passes: it copies a graph, and offers each new node to rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from irjit.ir import build, ops, sizes
from irjit.ir.copier import Copier
from irjit.ir.elementwise import Elementwise
from irjit.ir.graph import Graph, Node, Op, current_graph, nested_graph

# A rule gives a node's replacement, or None. The nodes that it builds meet the rules in turn.
Rule = Callable[[Node], Node | None]


class Rules:
    """A rule made of small ones, which are looked up by the op of the node."""

    def __init__(self) -> None:
        self._by_op: dict[Op | type[Op], list[Rule]] = defaultdict(list)

    def on(self, *roots: Op | type[Elementwise]) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for root in roots:
                self._by_op[root].append(rule)
            return rule

        return register

    def __call__(self, node: Node) -> Node | None:
        for key in (node.op, type(node.op)):
            for rule in self._by_op.get(key, ()):
                if (new := rule(node)) is not None:
                    return new
        return None


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Apply `rules`, expand composite ops, and resolve the control flow that becomes constant."""

    def on_add(node: Node) -> Node:
        if not isinstance(node.type, tuple):
            for rule in rules:
                if (new := rule(node)) is not None:
                    return new
        return node

    new = Graph()
    new.on_add = on_add
    _Rewriter().into(graph, new)
    new.on_add = None
    return new


def constant_of(node: Node) -> object:
    """The Python number that fills a node, or None."""
    return node.attrs["value"].item() if ops.is_fill(node) else None


def copy_loop(copier: Copier, loop: Node, kept: Sequence[int]) -> list[Node]:
    """Copy a loop with only the carries numbered in `kept`. The others stay at their start."""
    old = loop.attrs["body"]
    results = [copier[init] for init in loop.operands]
    copier.copies.update(zip(old.params[1:], results))
    inits, count = [results[k] for k in kept], copier.sizes(loop.attrs["count"])
    with nested_graph() as body:
        for param in (old.params[0], *(old.params[k + 1] for k in kept)):
            copier.param(param, body)
        carried = copier.inline(old, [copier[param] for param in old.params])
        body.finish(carried[k] for k in kept)
    new = ops.LOOP(*inits, body=body, count=count, conditional=loop.attrs["conditional"])
    for k, result in zip(kept, new.results):
        results[k] = result
    return results


class _Rewriter(Copier):
    def __init__(self) -> None:
        super().__init__()
        self._checked: dict[Node, Graph] = {}

    def _is_settled(self, ok: Node, is_guard: bool) -> bool:
        """Whether a check of `ok` must pass, as it is constant or has been checked on the way."""
        if constant_of(ok) or (ok in self._checked and self._checked[ok].encloses(current_graph())):
            return True
        if is_guard:
            self._checked[ok] = current_graph()
        return False

    def visit(self, node: Node) -> Node | Sequence[Node]:
        operands = [self[x] for x in node.operands]
        if node.op is ops.LOOP:
            return self._loop(node, operands)
        if node.op is ops.COND and ops.is_fill(operands[0]):
            return self.inline(node.attrs["then" if constant_of(operands[0]) else "otherwise"])
        if node.op is ops.CHECK and self._is_settled(operands[0], node.attrs["guard"]):
            return ()
        if node.op.expand is not None and (expanded := self._expand(node)) is not None:
            return expanded
        return super().visit(node)

    def _expand(self, node: Node) -> list[Node] | Node | None:
        """Expand apart and then copy, since an expansion may hold composites of its own."""
        assert node.op.expand is not None
        with Graph(node.graph) as apart:
            apart.on_add = None
            made = node.op.expand(*node.operands, **node.attrs)
        if made is None:
            return None
        several = isinstance(node.type, tuple)
        results: Any = made.results if several and isinstance(made, Node) else made
        copies = self.inline(apart.finish(results if several else [results]))
        return copies if several else copies[0]

    def _loop(self, node: Node, inits: list[Node]) -> list[Node]:
        body, count = node.attrs["body"], self.sizes(node.attrs["count"])
        conditional = node.attrs["conditional"]
        if count is not None and sizes.known_le(count, 0):
            return inits
        if count == 1 and not conditional:
            return self.inline(body, [build.size_value(0), *inits])
        changes = [result is not param for param, result in zip(body.params[1:], body.results)]
        kept = [k for k, changed in enumerate(changes) if changed or (conditional and k == 0)]
        return copy_loop(self, node, kept)
