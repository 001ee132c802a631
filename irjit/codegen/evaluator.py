"""Emits the expressions and sizes of the loop IR as LLVM IR, for scalars and for vectors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from irjit.codegen import inlining, scalar, vectors
from irjit.codegen.assembler import Element, Function, Value
from irjit.codegen.expressions import MULTIPLY_ADD
from irjit.codegen.loops import Apply, Array, Axis, Constant, Expr, Index, Load, Storage
from irjit.foreign.ops import Inlined
from irjit.ir import elementwise as ew, sizes
from irjit.ir.sizes import Size, Term, Variable
from irjit.ir.types import INDEX


class Lane(Variable):
    """The position within a vector, of which only the first `active` lanes count."""

    __slots__ = ("active", "lanes")

    def __init__(self, lanes: int, active: int | Value | None = None) -> None:
        super().__init__("lane", (0, lanes - 1))
        self.lanes = lanes
        self.active = lanes if active is None else active


@dataclass(frozen=True)
class Point:
    """What each bound axis stands for, in terms of bound variables and of `lane`."""

    axes: Mapping[Axis, Size] = field(default_factory=dict)
    lane: Lane | None = None

    def moved(self, axis: Axis, position: Size, lane: Lane | None = None) -> Point:
        return Point({**self.axes, axis: position}, lane or self.lane)


ORIGIN = Point()


class Evaluator:
    """Remembers what it has emitted, until the `scope` that it was emitted in ends."""

    def __init__(
        self,
        function: Function,
        pointer: Callable[[Storage], Value],
        outer: Callable[[Variable], Value],
    ) -> None:
        """`outer` gives the value of a variable that was not bound here."""
        self.function, self.pointer, self.outer = function, pointer, outer
        self._known: dict[Hashable, Element] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    def bind(self, value: Value, bounds: sizes.Bounds = (None, None)) -> Size:
        """A new variable that stands for an int64 `value`."""
        variable = Variable("counter", bounds)
        self.define(variable, value)
        return variable.dim

    def define(self, variable: Variable, value: Value) -> None:
        self._known[variable] = value

    def knows(self, expr: Expr, point: Point) -> bool:
        return _key(expr, point) in self._known

    def learn(self, expr: Expr, point: Point, value: Element) -> None:
        """Take a value that was emitted elsewhere."""
        self._known[_key(expr, point)] = value

    def hoist(self, exprs: Iterable[Expr], point: Point) -> None:
        """Emit now those of `exprs` whose axes are all bound."""
        for expr in exprs:
            if all(axis in point.axes for axis in expr.axes):
                self._value(expr, point)

    def value(self, expr: Expr, point: Point = ORIGIN) -> Element:
        stack = [expr]
        while stack:
            missing = [x for x in stack[-1].inputs if _key(x, point) not in self._known]
            stack += reversed(missing)
            if not missing:
                result = self._value(stack.pop(), point)
        return result

    def real(self, expr: Expr, point: Point = ORIGIN) -> Value:
        value = self.value(expr, point)
        assert isinstance(value, Value)
        return value

    def _value(self, expr: Expr, point: Point) -> Element:
        """The inputs of `expr` have been emitted."""
        key = _key(expr, point)
        if key not in self._known:
            self._known[key] = self._emit(expr, point)
        return self._known[key]

    def _emit(self, expr: Expr, point: Point) -> Element:
        if isinstance(expr, Constant):
            return scalar.constant(self.function, expr.value)
        if isinstance(expr, Index):
            return self.size(expr.size, point)
        if isinstance(expr, Load):
            return self.load(expr, point)
        assert isinstance(expr, Apply)
        operands = [self._known[_key(x, point)] for x in expr.operands]
        if isinstance(expr.op, Inlined):
            active = point.lane.active if point.lane else 1
            return inlining.apply(self.function, expr.op, operands, active)
        if expr.op is MULTIPLY_ADD:
            return scalar.multiply_add(*operands)
        return scalar.apply(expr.op, operands, expr.dtype)

    def load(self, load: Load, point: Point) -> Element:
        return vectors.load(self.place(load.array, load.offset, point))

    def place(self, array: Array, offset: Size, point: Point) -> vectors.Place:
        """Where the lanes of an access lie."""
        f, lane = self.function, point.lane
        base, offset = self.pointer(array.storage), self._resolved(offset, point)
        step = sizes.slope(offset, lane) if lane else 0
        gathers = any(
            self._variable(v, point).lanes > 1
            for v in sizes.variables(offset)
            if isinstance(v, Expr)
        )
        if lane and (step is None or gathers):
            offsets = self._polynomial(offset, point)
            return vectors.Place(base, array.dtype, lane.lanes, lane.active, offsets=offsets)
        assert step is not None
        first = sizes.split(offset, lane)[1] if lane else offset
        constant = sizes.terms(first).get((), 0)
        address = self._address(base, array, first - constant, point)
        address = f.offset(address, constant, array.dtype)
        if lane is None or step == 0:
            return vectors.Place(address, array.dtype)
        stride = step if isinstance(step, int) else self._polynomial(step, point)
        return vectors.Place(address, array.dtype, lane.lanes, lane.active, stride)

    def _address(self, base: Value, array: Array, offset: Size, point: Point) -> Value:
        if any(isinstance(v, Expr) for v in sizes.variables(offset)):
            return self.function.offset(base, self._polynomial(offset, point), array.dtype)
        key = base.ref, offset
        if key not in self._known:
            # The part that the innermost loop leaves alone may have been emitted before it.
            newest = max(sizes.variables(offset), key=lambda v: v.key, default=None)
            older = sizes.split(offset, newest)[1] if newest else 0
            start = self._known.get((base.ref, older))
            if isinstance(start, Value):
                base, offset = start, offset - older
            self._known[key] = self.function.offset(
                base, self._polynomial(offset, point), array.dtype
            )
        return self._known[key]  # type: ignore[return-value]

    def size(self, size: Size, point: Point = ORIGIN) -> Value:
        return self._polynomial(self._resolved(size, point), point)

    @staticmethod
    def _resolved(size: Size, point: Point) -> Size:
        return sizes.substitute(size, point.axes.get) if point.axes else size

    def _polynomial(self, size: Size, point: Point) -> Value:
        """Oldest variables first, so that the part that a loop does not change can leave it."""
        total = None
        for monomial, scale in sizes.sorted_terms(size):
            term = self.function.const(scale, INDEX) if scale != 1 or not monomial else None
            for factor in monomial:
                value = self._variable(factor, point)
                term = value if term is None else term * value
            total = term if total is None else total + term
        assert total is not None
        return total

    def _variable(self, variable: Variable, point: Point) -> Value:
        if isinstance(variable, Expr):
            return self.real(variable, point)
        if isinstance(variable, Term) and any(isinstance(v, Expr) for v in variable.leaves):
            return self._term(variable, point)
        if variable not in self._known:
            if isinstance(variable, Term):
                self._known[variable] = self._term(variable, point)
            elif isinstance(variable, Lane):
                self._known[variable] = vectors.lane_numbers(
                    self.function, variable.lanes, variable.active
                )
            else:
                self._known[variable] = self.outer(variable)
        return self._known[variable]  # type: ignore[return-value]

    def _term(self, term: Term, point: Point) -> Value:
        left, right = self._polynomial(term.left, point), self._polynomial(term.right, point)
        if term.name in ("min", "max"):
            return self.function.intrinsic(f"s{term.name}", left, right)
        if sizes.known_le(0, term.left) and sizes.known_lt(0, term.right):
            left, right = (x.bitcast(vectors.UNSIGNED) for x in self.function.unify(left, right))
            return (left / right if term.name == "//" else left % right).bitcast(INDEX)
        result = scalar.apply(ew.FLOOR_DIV if term.name == "//" else ew.MOD, [left, right], INDEX)
        assert isinstance(result, Value)
        return result


def _key(expr: Expr, point: Point) -> Hashable:
    return (expr, *map(point.axes.get, expr.axes)) if expr.axes else (expr,)
