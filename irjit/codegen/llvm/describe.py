"""A scheduled CPU program as text: its steps, and how each kernel's nests run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irjit.codegen.llvm.plans import Plan
from irjit.codegen.llvm.tiling import TiledKernel
from irjit.codegen.loops import CallExtern, Nest, Program, Step, blocks_of


def describe(program: Program) -> str:
    return "\n".join(_lines(program.steps, ""))


def _lines(steps: Sequence[Step], indent: str) -> Iterator[str]:
    scalars = 0
    for step in (*steps, None):
        if isinstance(step, Nest):
            scalars += len(step.exprs)
            continue
        if scalars:
            yield f"{indent}straight-line code, {scalars} values"
            scalars = 0
        if isinstance(step, TiledKernel):
            rows = " x ".join(map(str, step.extents.values()))
            cut = f": {rows} rows, {step.tile} a tile, {step.tasks} tasks" if rows else ""
            yield f"{indent}kernel{cut}"
            yield from (f"{indent}  {_plan(plan)}" for plan in step.plans)
        elif step is not None:
            name = step.node.op.name if isinstance(step, CallExtern) else type(step).__name__
            yield indent + name.lower()
            for block in blocks_of(step):
                yield from _lines(block, indent + "  ")


def _plan(plan: Plan) -> str:
    loops = []
    for axis in plan.loops:
        text = "*".join(str(a.extent) for a in (*plan.merged[axis], axis))
        text += " folded" * (axis in plan.nest.folded)
        text += f" in {plan.lanes} lanes" * (axis is plan.vector)
        text += f" {plan.jammed} at a time" * (axis is plan.jam)
        text += f" in blocks of {plan.block[1]}" if plan.block and plan.block[0] is axis else ""
        loops.append(text)
    writes = ", ".join(type(write).__name__.lower() for write in plan.nest.writes)
    lines = ", ".join(map(str, sorted({source.line for source in plan.nest.sources})))
    return f"[{', '.join(loops)}] {writes}; lines {lines}"
