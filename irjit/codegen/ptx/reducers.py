"""The state of a fold or scan as a list of plain scalars, which threads can pass around."""

from __future__ import annotations

from irjit.codegen import folding, vectors
from irjit.codegen.assembler import Complex, Element, Function
from irjit.codegen.folding import State
from irjit.codegen.loops import Fold, Load, Scan
from irjit.codegen.ptx.memory import Position
from irjit.codegen.ptx.threads import Words
from irjit.ir import elementwise as ew


class Reducer:
    def __init__(self, function: Function, write: Fold | Scan) -> None:
        self.write = write
        self.position = write.position if isinstance(write, Fold) else None
        self.identity = _words(folding.start(function, write))
        is_inexact = write.value.dtype.kind in "fc"
        self.rounds = is_inexact and write.combine is ew.ADD
        # The maximum of 0.0 and -0.0, for one, depends on their order.
        self.commutes = self.rounds or not is_inexact or self.position is not None

    def __call__(self, a: Words, b: Words) -> Words:
        return _words(folding.combine(self.write, self._state(a), self._state(b), in_order=False))

    def _state(self, words: Words) -> State:
        value = Complex(*words[:2]) if self.write.value.dtype.kind == "c" else words[0]
        return State(value, words[-1] if self.position else None)

    def state_at(self, here: Position, value: Load | None = None) -> Words:
        position = here.scalar(self.position) if self.position else None
        return _words(State(here.value(value or self.write.value), position))

    def absorb(self, total: Words, here: Position) -> Words:
        if isinstance(self.position, Load):  # partial results, whose positions come in any order
            return self(total, self.state_at(here))
        return _words(folding.advance(here.memory, self.write, self._state(total), here.point))

    def elements(self, words: Words) -> list[Element]:
        """What goes to each of the write's arrays."""
        value, position = self._state(words)
        return [value] if position is None else [value, position.to(self.write.arrays[1].dtype)]


def _words(state: State) -> Words:
    return [*vectors.parts(state.value), *([] if state.position is None else [state.position])]
