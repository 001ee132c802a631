"""Run-time integers: polynomials with floor-division, modulo, min and max terms, and their bounds.

One algebra serves array sizes, view offsets and loop indices. A `Size` that turns out constant
is always a plain `int`. `==` compares form; `known_le` and its siblings prove facts.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, Union

Size: TypeAlias = Union[int, "Dim"]
Shape: TypeAlias = tuple[Size, ...]
Bounds: TypeAlias = tuple["Size | None", "Size | None"]
Monomial: TypeAlias = tuple["Variable", ...]

MAX_SIZE = 2**48  # No array has more elements, so a sum of sizes cannot overflow int64.
SIZE_BOUNDS: Bounds = (0, MAX_SIZE)
_PROOF_STEPS = 200  # Min and max terms branch; past this many steps a proof gives up.
_ASSUMED_SIZE = 500
_serials = itertools.count()


class Variable:
    """An integer known only at run time. Its inclusive bounds mention only older variables."""

    __slots__ = ("bounds", "key", "name")

    def __init__(self, name: str = "v", bounds: Bounds = (None, None)) -> None:
        self.name = name
        self.bounds = bounds
        self.key: tuple[int, str] = (next(_serials), "")

    @property
    def dim(self) -> Dim:
        return Dim({(self,): 1})


class Term(Variable):
    """A non-polynomial part of a `Dim`: `left // right`, `left % right`, min or max."""

    __slots__ = ("leaves", "left", "right")

    def __init__(self, name: str, left: Size, right: Size, bounds: Bounds = (None, None)) -> None:
        self.name, self.left, self.right, self.bounds = name, left, right, bounds
        self.leaves = variables(left) | variables(right)
        text = ",".join(render(part, lambda v: f"#{v.key[0]}") for part in (left, right))
        self.key = (max(v.key[0] for v in self.leaves), f"{len(text):06}{name}({text})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


_by_age = operator.attrgetter("key")


class Dim:
    """An immutable, non-constant integer polynomial."""

    __slots__ = ("_hash", "_lowest", "terms", "variables")
    __array_ufunc__ = None  # so that `np.int64(2) * dim` reaches `__rmul__`

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._lowest: float | None = None
        leaves: set[Variable] = set()
        for monomial in terms:
            for factor in monomial:
                leaves.update(factor.leaves if isinstance(factor, Term) else (factor,))
        self.variables: frozenset[Variable] = frozenset(leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is known only at run time")

    def __repr__(self) -> str:
        return render(self)

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        total = dict(self.terms)
        for monomial, factor in terms(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return from_terms(total)

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        total: dict[Monomial, int] = {}
        for right, b in terms(other).items():
            for left, a in self.terms.items():
                monomial = tuple(sorted(left + right, key=_by_age)) if right else left
                total[monomial] = total.get(monomial, 0) + a * b
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return modulo(self, other)

    def __rmod__(self, other: Size) -> Size:
        return modulo(other, self)

    @property
    def as_variable(self) -> Variable | None:
        """The variable or term that this is, if it is nothing more."""
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None


def terms(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): operator.index(size)}


def sorted_terms(size: Size) -> list[tuple[Monomial, int]]:
    """The terms in a repeatable order, oldest variables first and the constant last."""
    return sorted(terms(size).items(), key=lambda t: (not t[0], [v.key for v in t[0]]))


def from_terms(parts: Mapping[Monomial, int]) -> Size:
    kept = {monomial: factor for monomial, factor in parts.items() if factor}
    return Dim(kept) if any(kept) else kept.get((), 0)


def variables(size: Size) -> frozenset[Variable]:
    return size.variables if isinstance(size, Dim) else frozenset()


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def dot(values: Iterable[Size], scales: Iterable[Size]) -> Size:
    """The sum of products, without a `Dim` for each step."""
    total: dict[Monomial, int] = {}
    for value, scale in zip(values, scales):
        value, factor = (value * scale, 1) if isinstance(scale, Dim) else (value, scale)
        for monomial, count in terms(value).items():
            total[monomial] = total.get(monomial, 0) + count * factor
    return from_terms(total)


def split(size: Size, variable: Variable) -> tuple[Size, Size]:
    """Return `(slope, rest)` with `size == slope * variable + rest`; terms stay in `rest`."""
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, factor in terms(size).items():
        if variable in monomial:
            at = monomial.index(variable)
            slope[monomial[:at] + monomial[at + 1 :]] = factor
        else:
            rest[monomial] = factor
    return from_terms(slope), from_terms(rest)


def slope(size: Size, variable: Variable) -> Size | None:
    """How much `size` grows with each step of `variable`, or None if that is not constant."""
    if variable not in variables(size):
        return 0
    step, rest = split(size, variable)
    return None if variable in variables(step) | variables(rest) else step


def _divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Return `(whole, rest)` with `size == whole * divisor + rest`, taking out what divides."""
    if size == divisor:
        return 1, 0
    if len(terms(divisor)) > 1:
        newest = max((v for m in terms(divisor) for v in m), key=_by_age)
        guess, _ = _divide(split(size, newest)[0], split(divisor, newest)[0])
        return guess, size - guess * divisor
    ((factors, scale),) = terms(divisor).items()
    whole: dict[Monomial, int] = {}
    for monomial, factor in terms(size).items():
        if factor % scale == 0 and all(monomial.count(v) >= factors.count(v) for v in factors):
            remaining = list(monomial)
            for v in factors:
                remaining.remove(v)
            whole[tuple(remaining)] = factor // scale
    quotient = from_terms(whole)
    return quotient, size - quotient * divisor


def _common_step(size: Size, divisor: int) -> tuple[int, Size, Size]:
    """`(step, coarse, fine)`: `size` is `coarse * step + fine`, with `fine` below a `step` that
    divides `divisor`. This keeps a vector's lanes together when its index is divided."""
    for step in sorted({math.gcd(divisor, factor) for factor in terms(size).values()} - {1}):
        coarse, fine = _divide(size, step)
        if known_le(0, fine) and known_lt(fine, step):
            return step, coarse, fine
    return 1, size, 0


def floor_divide(size: Size, divisor: Size) -> Size:
    """Python's `//`. Dividing by zero gives an unspecified value and never traps."""
    if divisor == 0:
        return 0
    if not isinstance(divisor, Dim):
        if not isinstance(size, Dim):
            return size // divisor
        if divisor < 0:
            return floor_divide(-size, -divisor)
    whole, rest = _divide(size, divisor)
    if rest == 0 or (known_le(0, rest) and known_lt(rest, divisor)):
        return whole
    if not isinstance(divisor, Dim):
        low, high = lowest(rest), highest(rest)
        if math.isfinite(low + high) and low // divisor == high // divisor:
            return whole + int(low // divisor)
        common, coarse, _ = _common_step(rest, divisor)
        if common > 1:
            return whole + floor_divide(coarse, divisor // common)
    return whole + Term("//", rest, divisor).dim


def modulo(size: Size, divisor: Size) -> Size:
    """Python's `%`, with the same licence at zero as `floor_divide`."""
    if divisor == 0:
        return 0
    rest = _divide(size, divisor)[1]
    quotient = floor_divide(rest, divisor)
    if not isinstance(quotient, Dim):
        return rest - quotient * divisor
    if not isinstance(divisor, Dim) and divisor > 0:
        common, coarse, fine = _common_step(rest, divisor)
        if common > 1:
            return modulo(coarse, divisor // common) * common + fine
    bounds = (0, divisor - 1) if known_le(0, divisor) else (None, None)
    return Term("%", rest, divisor, bounds).dim


def ceil_divide(size: Size, divisor: Size) -> Size:
    """Round up; `divisor` is positive."""
    return floor_divide(size + divisor - 1, divisor)


def minimum(a: Size, b: Size) -> Size:
    return a if known_le(a, b) else b if known_le(b, a) else _extremum("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return b if known_le(a, b) else a if known_le(b, a) else _extremum("max", a, b)


def _extremum(name: str, a: Size, b: Size) -> Size:
    return min(Term(name, a, b), Term(name, b, a), key=_by_age).dim


TERM_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "//": floor_divide,
    "%": modulo,
    "min": minimum,
    "max": maximum,
}


def substitute(size: Size, lookup: Callable[[Any], Size | None]) -> Size:
    """Replace each variable for which `lookup` gives a size."""
    if not isinstance(size, Dim):
        return size
    found = {v: new for v in size.variables if (new := lookup(v)) is not None}
    if not found:
        return size

    def replace(factor: Variable) -> Size:
        if isinstance(factor, Term) and not factor.leaves.isdisjoint(found):
            left, right = (substitute(part, found.get) for part in (factor.left, factor.right))
            return TERM_FUNCTIONS[factor.name](left, right)
        return found[factor] if factor in found else factor.dim

    values = (replace(m[0]) if len(m) == 1 else product(map(replace, m)) for m in size.terms)
    return dot(values, size.terms.values())


def expand_remainders(size: Size) -> Size:
    """Write `a % b` as `a - b * (a // b)` wherever that cancels a quotient, as flattening does."""
    while isinstance(size, Dim):
        found = {v for monomial in size.terms for v in monomial if isinstance(v, Term)}
        for term in sorted((t for t in found if t.name == "%"), key=_by_age):
            quotient = floor_divide(term.left, term.right)
            if isinstance(quotient, Dim) and quotient.as_variable in found:
                step, rest = split(size, term)
                size = step * (term.left - term.right * quotient) + rest
                break
        else:
            break
    return size


def map_sizes(value: Any, convert: Callable[[Dim], Size]) -> Any:
    """Convert every `Dim` in a tuple, or in an object that has a `map_sizes` method."""
    if isinstance(value, Dim):
        return convert(value)
    if type(value) is tuple:
        return tuple([x if type(x) is int else map_sizes(x, convert) for x in value])
    return value.map_sizes(convert) if hasattr(type(value), "map_sizes") else value


def lowest(size: Size) -> float:
    """A proven lower bound: an int, or minus infinity."""
    if not isinstance(size, Dim):
        return size
    if size._lowest is None:
        size._lowest = _eliminate(size, [_PROOF_STEPS])
    return size._lowest


def highest(size: Size) -> float:
    return -lowest(-size)


def _eliminate(size: Size, budget: list[int]) -> float:
    """Bound `size` from below by replacing its newest variable with that variable's bounds."""
    if not isinstance(size, Dim):
        return size
    budget[0] -= 1
    if budget[0] < 0:
        return -math.inf
    newest = max((v for monomial in size.terms for v in monomial), key=_by_age)
    step, rest = split(size, newest)
    rising = lowest(step) >= 0
    if not rising and highest(step) > 0:
        return -math.inf
    if isinstance(newest, Term):
        if newest.name in ("min", "max"):
            cases = [_eliminate(step * x + rest, budget) for x in (newest.left, newest.right)]
            return min(cases) if (newest.name == "min") == rising else max(cases)
        if newest.name == "//":
            return _eliminate_quotient(newest, step, rest, rising, budget)
    bound = newest.bounds[0 if rising else 1]
    return -math.inf if bound is None else _eliminate(step * bound + rest, budget)


def _eliminate_quotient(
    quotient: Term, step: Size, rest: Size, rising: bool, budget: list[int]
) -> float:
    top, divisor = quotient.left, quotient.right
    if isinstance(divisor, Dim):
        if not (known_le(0, top) and known_le(0, divisor)):
            return -math.inf
        return _eliminate(rest if rising else step * top + rest, budget)
    scaled = _eliminate(step * (top - divisor + 1 if rising else top) + rest * divisor, budget)
    best = scaled if math.isinf(scaled) else -(-scaled // divisor)
    end = lowest(top) if rising else highest(top)
    if math.isfinite(end):
        best = max(best, _eliminate(step * int(end // divisor) + rest, budget))
    return best


def known_le(a: Size, b: Size) -> bool:
    """True if `a <= b` is proved. False means that it is false or unknown."""
    return lowest(b - a) >= 0


def known_lt(a: Size, b: Size) -> bool:
    return lowest(b - a) >= 1


def known_different(a: Size, b: Size) -> bool:
    return known_lt(a, b) or known_lt(b, a)


def estimate(size: Size) -> int:
    """What a cost model takes a size to be."""
    if not isinstance(size, Dim):
        return size
    guess = substitute(size, lambda v: int(min(highest(v.dim), _ASSUMED_SIZE)))
    return int(
        guess if isinstance(guess, int) and guess > 1 else max(min(highest(size), _ASSUMED_SIZE), 1)
    )


def is_static(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Dim) for size in sizes)


def render(size: Size, name: Callable[[Any], str] = operator.attrgetter("name")) -> str:
    def factor(v: Variable) -> str:
        if not isinstance(v, Term):
            return name(v)
        left, right = render(v.left, name), render(v.right, name)
        if v.name in ("min", "max"):
            return f"{v.name}({left}, {right})"
        left, right = (
            f"({text})" if " " in text or "*" in text else text for text in (left, right)
        )
        return f"({left} {v.name} {right})"

    parts = []
    for monomial, scale in sorted_terms(size):
        digits = [str(abs(scale))] if abs(scale) != 1 or not monomial else []
        parts.append((" - " if scale < 0 else " + ") + "*".join(digits + [*map(factor, monomial)]))
    text = "".join(parts)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
