"""The GPU as a target of the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from irjit.codegen.assembler import Module
from irjit.codegen.expressions import Expressions
from irjit.codegen.loops import Program, Storage
from irjit.codegen.ptx import launches, routines, small_matrices
from irjit.codegen.ptx.abi import Boundary
from irjit.codegen.ptx.host import GpuCode, GpuHostEmitter
from irjit.codegen.ptx.kernels import Kernels
from irjit.codegen.ptx.machine import Gpu
from irjit.codegen.ptx.preparation import prepare
from irjit.codegen.ptx.residence import Residence
from irjit.codegen.usage import drop_unused_allocations
from irjit.ir import linalg, ops, selection
from irjit.ir.copier import Copier
from irjit.ir.graph import Graph, Node
from irjit.passes.dead_code import remove_dead_code
from irjit.passes.rewriting import rewrite


@dataclass(eq=False)
class GpuProgram(Program):
    """Its steps are the host's, and launches."""

    where: Residence


@dataclass(frozen=True)
class GpuTarget:
    gpu: Gpu
    boundary: Boundary
    fastmath: bool = False

    def is_library_call(self, node: Node) -> bool:
        return False  # `for_libraries` has made externs of them

    def schedule(self, program: Program, exprs: Expressions) -> GpuProgram:
        program = prepare(drop_unused_allocations(program))
        staying, resident = self.boundary.staying, self.boundary.resident
        offered = [x for k, x in enumerate(program.arguments) if k not in resident]
        offered += [x for k, x in enumerate(program.results) if k not in staying]
        where = Residence(program, [array.storage for array in offered if not array.shape])
        steps = launches.plan(where, self.gpu, exprs)
        return GpuProgram(program.arguments, program.results, steps, program.scalars, where)

    def emit(
        self, program: Program, host: Callable[..., GpuHostEmitter] = GpuHostEmitter
    ) -> GpuCode:
        assert isinstance(program, GpuProgram)
        unaligned = {program.arguments[k].storage for k in self.boundary.unaligned}
        module = Module(frozenset({"nvptx"}), self.fastmath)
        kernels = Kernels(module, program.where, unaligned | _starting_inside(program))
        return host(program, Module(fastmath=self.fastmath), kernels, self.boundary).emit()


def _starting_inside(program: Program) -> set[Storage]:
    """The arguments with a stride that may be negative, whose copies may start anywhere."""
    is_forward = lambda strides: all(isinstance(step, int) and step >= 0 for step in strides)
    return {
        x.storage
        for x in program.arguments
        if x != x.packed(x.storage, x.shape) and not is_forward(x.strides)
    }


class _Expander(Copier):
    def visit(self, node: Node) -> Node | Sequence[Node]:
        operands = [self[x] for x in node.operands]
        if node.op is linalg.CHOLESKY_ADJOINT:
            return linalg.cholesky_adjoint_formula(*operands)
        attrs = self.attrs(node) if isinstance(node.op, ops.Extern) and not node.bodies else {}
        return (
            selection.in_parallel_steps(node.op, operands, attrs)
            or small_matrices.expanded(node.op, operands, attrs)
            or super().visit(node)
        )


def for_libraries(graph: Graph, optimize: Callable[[Graph], Graph]) -> Graph:
    """The optimised graph, whose linear algebra is loops or what cuBLAS and cuSOLVER have."""
    graph = optimize(graph)
    if any(isinstance(node.op, ops.Extern) for node in graph.walk()):
        for _ in range(2):  # the adjoint's formula has solves of its own
            graph = _Expander().run(graph)
        graph = optimize(graph)
    if not any(node.op is ops.MATMUL for node in graph.walk()):
        return graph
    return remove_dead_code(rewrite(graph, [routines.use_cublas]))
