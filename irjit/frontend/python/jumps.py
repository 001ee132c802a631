"""How a stretch of the program ends."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any


class Kind(enum.Enum):
    NEXT = enum.auto()  # on to the next statement
    RETURN = enum.auto()
    CONTINUE = enum.auto()  # to the test of a `while`
    END = enum.auto()  # of one trip; the value says whether the loop goes on
    BREAK = enum.auto()  # out of a loop, past its `else`
    RAISE = enum.auto()  # to a handler; the target is the line that raised
    FAIL = enum.auto()  # A check that always fails has been emitted, so nothing follows.


@dataclass(frozen=True, eq=False)
class Jump:
    kind: Kind
    target: Any = None
    value: Any = None

    def goes(self, kind: Kind, target: Any = None) -> bool:
        return self.kind is kind and self.target is target


class Unwind(BaseException):
    """Leaves the interpreter's own calls. `outcome` is a `Jump`, or a `Choice` of them."""

    def __init__(self, outcome: Any) -> None:
        self.outcome = outcome


def has_failed(outcome: Any) -> bool:
    return isinstance(outcome, Jump) and outcome.kind is Kind.FAIL
