"""The affine map behind every slice, transpose, flip, broadcast and sliding window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irjit.ir import sizes
from irjit.ir.sizes import Dim, Shape, Size


@dataclass(frozen=True, slots=True)
class IndexMap:
    """Element `index` of the view is element `offsets + sum(index[k] * steps[k])` of its base."""

    shape: Shape
    offsets: Shape  # one for each axis of the base
    steps: tuple[Shape, ...]  # for each axis of the view, a step along each axis of the base

    def __post_init__(self) -> None:
        # An axis of length 1 never steps, so equal views compare equal.
        if 1 in self.shape:
            still = (0,) * len(self.offsets)
            steps = tuple(still if n == 1 else s for n, s in zip(self.shape, self.steps))
            object.__setattr__(self, "steps", steps)

    @staticmethod
    def of_axes(shape: Shape, rank: int, axes: Sequence[int | None]) -> IndexMap:
        """View axis `k` walks base axis `axes[k]`, or repeats the data if that is None."""
        steps = tuple(tuple(int(axis == b) for b in range(rank)) for axis in axes)
        return IndexMap(tuple(shape), (0,) * rank, steps)

    @staticmethod
    def identity(shape: Shape) -> IndexMap:
        return IndexMap.of_axes(shape, len(shape), range(len(shape)))

    @staticmethod
    def broadcast(base: Shape, shape: Shape) -> IndexMap:
        extra = len(shape) - len(base)
        axes = [None] * extra + [None if n == 1 else k for k, n in enumerate(base)]
        return IndexMap.of_axes(shape, len(base), axes)

    def __call__(self, index: Sequence[Size]) -> Shape:
        return _advance(self.offsets, index, self.steps)

    def then(self, outer: IndexMap) -> IndexMap:
        """The one map that takes this view, and then `outer` of the result."""
        origin = (0,) * len(self.offsets)
        steps = tuple(_advance(origin, step, self.steps) for step in outer.steps)
        return IndexMap(outer.shape, self(outer.offsets), steps)

    def transpose(self, axes: Sequence[int]) -> IndexMap:
        shape, steps = (tuple(part[k] for k in axes) for part in (self.shape, self.steps))
        return IndexMap(shape, self.offsets, steps)  # type: ignore[arg-type]

    def slice(self, axis: int, start: Size, length: Size, step: Size = 1) -> IndexMap:
        stride = tuple(s * step for s in self.steps[axis])
        return IndexMap(
            (*self.shape[:axis], length, *self.shape[axis + 1 :]),
            _advance(self.offsets, [start], [self.steps[axis]]),
            (*self.steps[:axis], stride, *self.steps[axis + 1 :]),
        )

    def pick(self, axis: int, index: Size) -> IndexMap:
        """Fix one axis at `index`, and drop it."""
        others = [k for k in range(len(self.shape)) if k != axis]
        return self.slice(axis, index, 1).transpose(others)

    @property
    def repeated_axes(self) -> tuple[int, ...]:
        """The axes along which the view is a broadcast."""
        pairs = enumerate(zip(self.shape, self.steps))
        return tuple(k for k, (n, step) in pairs if n != 1 and all(s == 0 for s in step))

    @property
    def is_injective(self) -> bool:
        """True if no element of the base is provably seen twice; False if one may be."""
        unknown = [k for k, n in enumerate(self.shape) if n != 1]
        while unknown:
            told = next((k for k in unknown if self._is_told_apart(k, unknown)), None)
            if told is None:
                return False
            unknown.remove(told)
        return True

    def _is_told_apart(self, axis: int, unknown: list[int]) -> bool:
        """Whether one step of `axis` moves some base index further than all the others can."""
        for b, step in enumerate(self.steps[axis]):
            others = (k for k in unknown if k != axis)
            reach = sum(_magnitude(self.steps[k][b]) * (self.shape[k] - 1) for k in others)
            if step != 0 and (reach == 0 or sizes.known_lt(reach, _magnitude(step))):
                return True
        return False

    def fits(self, base: Shape) -> bool:
        """True if every index is proved to lie inside `base`."""
        if 0 in self.shape:
            return True
        index = self([sizes.Variable("i", (0, n - 1)).dim for n in self.shape])
        return all(sizes.known_le(0, i) and sizes.known_lt(i, n) for i, n in zip(index, base))

    def map_sizes(self, convert: Callable[[Dim], Size]) -> IndexMap:
        parts = self.shape, self.offsets, self.steps
        mapped = sizes.map_sizes(parts, convert)
        return self if mapped == parts else IndexMap(*mapped)

    def render(self, size_text: Callable[[Size], str] = sizes.render) -> str:
        axes = [sizes.Variable(f"i{k}").dim for k in range(len(self.shape))]
        return f"[{', '.join(map(size_text, self(axes)))}]"


def _advance(start: Shape, counts: Sequence[Size], steps: Sequence[Shape]) -> Shape:
    position = list(start)
    for count, step in zip(counts, steps):
        if count != 0:
            for axis, stride in enumerate(step):
                if stride != 0:
                    position[axis] += count * stride
    return tuple(position)


def _magnitude(size: Size) -> Size:
    return sizes.maximum(size, -size)


def contiguous_strides(shape: Shape) -> Shape:
    """Strides in elements, in C order."""
    return tuple(sizes.product(shape[k + 1 :]) for k in range(len(shape)))


def splitting_map(base: Shape, shape: Shape) -> IndexMap | None:
    """The view that reshapes `base` to `shape`, if that only splits axes and moves 1s."""
    steps: list[Shape] = []
    axis, filled = len(base) - 1, sizes.product([])
    for n in reversed(shape):
        while n != 1 and axis >= 0 and filled == base[axis]:
            axis, filled = axis - 1, 1
        steps.append(tuple(filled if b == axis else 0 for b in range(len(base))))
        filled = filled * n
    if axis >= 0 and (filled != base[axis] or any(n != 1 for n in base[:axis])):
        return None
    return IndexMap(tuple(shape), (0,) * len(base), tuple(reversed(steps)))
