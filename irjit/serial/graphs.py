"""Graphs and plain values as JSON. What JSON lacks is a list that starts with a tag."""

from __future__ import annotations

import builtins
import math
import re
import string
from typing import Any

import numpy as np

from irjit.ir import ops, sizes
from irjit.ir.graph import Graph, Node, Op, at_source, is_building, nested_graph, size_nodes
from irjit.ir.index_map import IndexMap
from irjit.ir.sizes import Dim, Size, Term
from irjit.ir.source import Failure, Source
from irjit.ir.types import ArrayType, DType, Sibling
from irjit.serial.container import FormatError

_ERRORS: dict[str, type[BaseException]] = {
    name: value
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, Exception) and value.__name__ == name
} | {"LinAlgError": np.linalg.LinAlgError}
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIlLefdFDO"}
_JSON_TYPES = frozenset({type(None), bool, int, str})
_MAX_TERMS = 256  # of one size
_MAX_RANK = 64


class Unsavable(ValueError):
    """The trace holds something that is not data."""


class Writer:
    def __init__(self) -> None:
        self.data = bytearray()
        self.sources: dict[Source, int] = {}
        self._numbers: dict[Node, int] = {}

    def value(self, x: Any) -> Any:
        match x:
            case _ if type(x) in _JSON_TYPES:
                return x
            case _ if type(x) is tuple:
                return ["tuple", *map(self.value, x)]
            case np.ndarray() if x.dtype.kind in "biufc":
                start = len(self.data)
                self.data += np.ascontiguousarray(x, x.dtype.newbyteorder("<")).tobytes()
                return ["array", x.dtype.name, list(x.shape), start]
            case np.number() | np.bool_():
                return ["scalar", self.value(np.asarray(x))]
            case float():
                return ["float", x.hex()]
            case complex():
                return ["complex", x.real.hex(), x.imag.hex()]
            case np.dtype() if x.name in _DTYPES:
                return ["dtype", x.name]
            case Dim():
                terms = sizes.sorted_terms(x)
                return ["size", *([k, *map(self._variable, factors)] for factors, k in terms)]
            case ArrayType():
                return ["type", x.dtype.name, self.value(x.shape)]
            case IndexMap():
                return ["map", *map(self.value, (x.shape, x.offsets, x.steps))]
            case Op():
                return ["op", x.name]
            case Failure() if isinstance(x.error, type) and issubclass(x.error, Exception):
                known = next(c for c in x.error.__mro__ if _ERRORS.get(c.__name__) is c)
                return ["failure", known.__name__, x.message]
            case Graph():
                nodes = [self._node(node) for node in x.nodes if node.op is not ops.RESULT]
                return ["graph", nodes, [self._numbers[node] for node in x.results]]
        raise Unsavable(f"a {type(x).__name__} is not data that a file can hold")

    def _variable(self, variable: sizes.Variable) -> Any:
        if isinstance(variable, Term):
            return [variable.name, self.value(variable.left), self.value(variable.right)]
        if isinstance(variable, Sibling):
            return ["result", variable.index]
        return self._numbers[variable]  # type: ignore[index]

    def _node(self, node: Node) -> list[Any]:
        if node.op is ops.HOST_CALL:
            raise Unsavable(f"{node.source}: {node.attrs['name']} is a call back to Python")
        try:
            attrs = {name: self.value(value) for name, value in node.attrs.items()}
        except Unsavable as error:
            raise error if node.bodies else Unsavable(f"{node.source}: {error}") from None
        for made in (node, *node.results):
            self._numbers[made] = len(self._numbers)
        return [node.op.name, [self._numbers[x] for x in node.operands], attrs, self.line(node)]

    def line(self, node: Node) -> int | None:
        if node.source is None:
            return None
        innermost = Source(node.source.file, node.source.line, node.source.function)
        return self.sources.setdefault(innermost, len(self.sources))


def expect(holds: bool, what: str) -> None:
    if not holds:
        raise FormatError(f"its content is not valid: {what}")


class Reader:
    """Every node passes its op's type rule as it is made."""

    def __init__(self, data: bytes, sources: list[Any]) -> None:
        self.data, self.sources = data, [Source(str(a), int(b), str(c)) for a, b, c in sources]
        self._nodes: list[Node] = []
        self._unread = len(data)

    def value(self, x: Any) -> Any:
        match x:
            case None | bool() | int() | str():
                return x
            case ["array", dtype, [*shape], int(start)]:
                return self._array(_DTYPES[dtype], self._shape(tuple(shape)), start)
            case ["scalar", ["array", _, [], _] as array]:
                return self.value(array)[()]
            case ["float", text]:
                return float.fromhex(text)
            case ["complex", real, imaginary]:
                return complex(float.fromhex(real), float.fromhex(imaginary))
            case ["tuple", *items]:
                return tuple(map(self.value, items))
            case ["dtype", name]:
                return _DTYPES[name]
            case ["size", *terms] if len(terms) <= _MAX_TERMS:
                return sum(map(self._term, terms))
            case ["type", dtype, shape]:
                return ArrayType(_DTYPES[dtype], self._shape(self.value(shape)))
            case ["map", *parts]:
                return self._map(*map(self.value, parts))
            case ["op", name]:
                return _op(name)
            case ["failure", error, None | str() as message]:
                _check_message(message or "")
                return Failure(_ERRORS[error], message)
            case ["graph", [*nodes], [*results]]:
                with nested_graph() if is_building() else Graph() as graph:
                    for node in nodes:
                        self._add(graph, *node)
                    return graph.finish(map(self._node, results))
        raise FormatError("its content is not valid: an unknown kind of value")

    def _array(self, dtype: DType, shape: tuple[int, ...], start: int) -> np.ndarray:
        count = math.prod(shape)
        self._unread -= count * dtype.itemsize
        expect(self._unread >= 0 and dtype.kind != "O", "an array lies outside the data")
        stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("<")
        return np.frombuffer(self.data, stored, count, start).astype(dtype).reshape(shape)

    def _shape(self, shape: Any) -> Any:
        sound = all(isinstance(n, Dim) or (type(n) is int and n >= 0) for n in shape)
        expect(type(shape) is tuple and len(shape) <= _MAX_RANK and sound, "a shape")
        expect(math.prod(n or 1 for n in shape if type(n) is int) <= sizes.MAX_SIZE, "a size")
        return shape

    def _map(self, shape: Any, offsets: Any, steps: Any) -> IndexMap:
        expect([len(step) for step in steps] == [len(offsets)] * len(shape), "a view's rank")
        expect(all(isinstance(n, int | Dim) for row in (offsets, *steps) for n in row), "a view")
        return IndexMap(self._shape(shape), offsets, steps)

    def _term(self, term: Any) -> Size:
        total, *factors = term
        expect(type(total) is int and abs(total) < 2**127 and len(factors) <= _MAX_RANK, "a size")
        for factor in factors:
            total = total * self._variable(factor)
            expect(len(sizes.terms(total)) <= _MAX_TERMS, "a size")
        return total

    def _variable(self, variable: Any) -> Size:
        match variable:
            case ["result", int(index)]:
                return Sibling(index).dim
            case [name, left, right]:
                return sizes.TERM_FUNCTIONS[name](self.value(left), self.value(right))
        node = self._node(variable)
        ops.as_size(node)  # which insists on an int64 scalar
        return node.dim

    def _node(self, number: int) -> Node:
        expect(number >= 0, "a node's number")
        return self._nodes[number]

    def _add(self, graph: Graph, name: str, operands: Any, attrs: Any, line: int | None) -> None:
        op = _op(name)
        expect(op is not ops.HOST_CALL and op is not ops.RESULT, f"a {name} node")
        values = {key: self.value(value) for key, value in attrs.items()}
        with at_source(None if line is None else self.sources[line]):
            if op is ops.PARAM:
                node = graph.param(**values)
            else:
                node = op(*map(self._node, operands), **values)
        for type in node.type if isinstance(node.type, tuple) else [node.type]:
            self._shape(type.shape)
        _check_extent(node)
        self._nodes += [node, *node.results]


def _op(name: str) -> Op:
    if name not in Op.by_name:
        raise FormatError(f"it uses the op {name!r}, which no imported module defines")
    return Op.by_name[name]


def _check_message(message: str) -> None:
    """A format string could otherwise read attributes, or pad to any length."""
    for _, field, spec, _ in string.Formatter().parse(message):
        plain = re.fullmatch(r"\d*", field or "") and not re.search(r"\d{4}|\{", spec or "")
        expect(bool(plain), "an error message")


def _check_extent(node: Node) -> None:
    """What the type rules leave to whoever builds a graph, as far as static sizes can show it."""
    if node.op is ops.CONST:
        expect(node.attrs["value"].shape in ((), node.shape), "a constant's shape")
    elif node.op is ops.RESHAPE:
        before, after = node.operands[0].type.size, node.type.size
        expect(isinstance(before - after, Dim) or before == after, "a reshape changes the size")
    elif node.op is ops.VIEW or node.op is ops.UPDATE:
        map, base = node.attrs["map"], node.operands[0].shape
        if size_nodes((map, base)) or 0 in map.shape:
            return
        for axis, (offset, length) in enumerate(zip(map.offsets, base)):
            reaches = [(n - 1) * step[axis] for n, step in zip(map.shape, map.steps)]
            low, high = (offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
            expect(0 <= low and high < length, "a view leaves its base")
