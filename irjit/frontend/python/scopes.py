"""What a function's source says about its names: which are local, and where each is needed."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Names = frozenset[str]
NONE: Names = frozenset()
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node below `roots`, but for those in nested functions and comprehension targets."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _FUNCTIONS):
            pending.extend(ast.iter_child_nodes(node))


def assigned(roots: Iterable[ast.AST]) -> Names:
    names: set[str] = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None):
            names.add(name)
    return frozenset(names)


def mentioned(*roots: ast.AST | None) -> Names:
    """The names that are read, in nested functions too."""
    names: set[str] = set()
    for node in (node for root in roots if root for node in ast.walk(root)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.update(node.names)
    return frozenset(names)


def captured(roots: Iterable[ast.AST]) -> Names:
    """The names that code which runs later may read."""
    nodes = list(own_nodes(roots))
    at_once = {arg for node in nodes if isinstance(node, ast.Call) for arg in node.args}
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            names |= mentioned(node) - scope_of(node).locals
        elif isinstance(node, ast.GeneratorExp) and node not in at_once:
            names |= mentioned(node)
    return frozenset(names)


@dataclass(frozen=True)
class LoopFacts:
    written: tuple[str, ...]  # the names whose items are assigned
    may_leave: bool
    has_loops: bool


@functools.lru_cache(maxsize=4096)
def loop_facts(loop: ast.For | ast.While) -> LoopFacts:
    written: dict[str, None] = {}
    nodes = list(own_nodes(loop.body))
    for node in nodes:
        target = node.target if isinstance(node, ast.AugAssign) else node
        if isinstance(target, ast.Subscript) and isinstance(target.ctx, ast.Store):
            while isinstance(target, ast.Subscript):
                target = target.value
        elif target is node:
            continue
        if isinstance(target, ast.Name):
            written[target.id] = None
    inner = [node for node in nodes if isinstance(node, (ast.For, ast.While))]
    theirs = {node for other in inner for node in own_nodes(other.body)}
    may_leave = any(
        isinstance(node, ast.Return) or (isinstance(node, ast.Break) and node not in theirs)
        for node in nodes
    )
    rebound = _bound(*(t for node in nodes if isinstance(node, ast.Assign) for t in node.targets))
    return LoopFacts(tuple(name for name in written if name not in rebound), may_leave, bool(inner))


@dataclass(frozen=True)
class _Exits:
    """What is needed where a jump lands."""

    broken: Names = NONE
    continued: Names = NONE
    raised: Names = NONE


class Scope:
    """`needed[statement]` is what may be read after it; `at_head[loop]`, from its next trip on."""

    def __init__(self, definition: ast.FunctionDef | ast.Lambda) -> None:
        arguments = definition.args
        every = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
        parameters = {a.arg for a in (*every, arguments.vararg, arguments.kwarg) if a}
        body = definition.body
        if not isinstance(body, list):
            body = [ast.copy_location(ast.Return(body), body)]
        self.body: list[ast.stmt] = body
        nodes = list(own_nodes(body))
        self.globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        outer = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        self.locals = (assigned(body) | parameters) - self.globals - outer
        self.is_generator = any(isinstance(n, (ast.Yield, ast.YieldFrom)) for n in nodes)
        self.captured = captured(body)
        self.needed: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self._reads = functools.cache(mentioned)
        if any(isinstance(n, (ast.If, ast.For, ast.While, ast.Try, ast.With)) for n in nodes):
            self._block(body, NONE, _Exits())

    def _block(self, block: Sequence[ast.stmt], needed: Names, exits: _Exits) -> Names:
        for statement in reversed(block):
            self.needed[statement] = needed | exits.raised
            needed = self._statement(statement, needed, exits) | exits.raised
        return needed

    def _statement(self, node: ast.stmt, after: Names, exits: _Exits) -> Names:
        match node:
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                landing = {ast.Break: exits.broken, ast.Continue: exits.continued}
                self.needed[node] = landing.get(type(node), NONE) | exits.raised
                return self.needed[node] | self._reads(node)
            case ast.If(test, body, orelse):
                arms = self._block(body, after, exits) | self._block(orelse, after, exits)
                return arms | self._reads(test)
            case ast.For() | ast.While():
                return self._loop(node, after, exits)
            case ast.With(items, body):
                inside = _Exits(exits.broken, exits.continued, exits.raised | after)
                inside = inside if _may_catch(items) else exits
                return self._block(body, after, inside) | self._reads(*items)
            case ast.Try(body, handlers, orelse, finalbody):
                everything = self._reads(node) | after | exits.broken | exits.continued
                inside = _Exits(exits.broken, exits.continued, exits.raised | everything)
                for block in (body, *(h.body for h in handlers), orelse, finalbody):
                    self._block(block, everything, inside)
                return everything
            case ast.Assign(targets):
                return (after - _bound(*targets)) | self._reads(node)
            case ast.AnnAssign(target, _, value) if value is not None:
                return (after - _bound(target)) | self._reads(node)
            case ast.FunctionDef(name):
                return (after - {name}) | self._reads(node)
        return after | self._reads(node)

    def _loop(self, loop: ast.For | ast.While, after: Names, exits: _Exits) -> Names:
        # One round is enough: what a trip passes on unread is needed at the head already.
        head = self._block(loop.orelse, after, exits)
        if isinstance(loop, ast.While):
            endless = isinstance(loop.test, ast.Constant) and loop.test.value
            head = (NONE if endless else head) | self._reads(loop.test)
        first = self._block(loop.body, head, _Exits(after, head, exits.raised))
        if isinstance(loop, ast.For):
            first = (first - _bound(loop.target)) | self._reads(loop.target)
        if not first <= head:
            head |= first
            self._block(loop.body, head, _Exits(after, head, exits.raised))
        self.at_head[loop] = head | exits.raised
        return head | (self._reads(loop.iter) if isinstance(loop, ast.For) else NONE)


def _may_catch(items: list[ast.withitem]) -> bool:
    return not all("errstate" in ast.unparse(item) for item in items)


def _bound(*targets: ast.expr) -> Names:
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


scope_of = functools.lru_cache(maxsize=4096)(Scope)
