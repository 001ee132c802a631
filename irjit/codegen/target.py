"""What the pipeline asks of a back end."""

from __future__ import annotations

from typing import Protocol

from irjit.codegen.abi import NativeCode
from irjit.codegen.expressions import Expressions
from irjit.codegen.loops import Program
from irjit.ir.graph import Node


class Target(Protocol):
    def is_library_call(self, node: Node) -> bool:
        """Whether a node that could be a nest, such as a matmul, arrives as a `CallExtern`."""

    def schedule(self, program: Program, exprs: Expressions) -> Program:
        """Decide how each kernel runs. This may add steps."""

    def emit(self, program: Program) -> NativeCode: ...
