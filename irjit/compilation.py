"""One compilation of a function, stage by stage."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from irjit import config, graph_cache, pipeline
from irjit.codegen.abi import NativeCode
from irjit.codegen.llvm import CpuTarget
from irjit.ir import interface as api, ops
from irjit.ir.graph import Graph
from irjit.runtime import dispatch, loader

if TYPE_CHECKING:
    from irjit.ir.picture import Picture
    from irjit.reports.explain import Explanation
    from irjit.reports.passes import Passes


@dataclass(frozen=True)
class Options:
    fastmath: bool | None = None  # None follows the setting
    device: str = "cpu"
    check: bool = False


class Trace:
    """A function traced on particular arguments. Each later stage is made when first asked for."""

    def __init__(self, name: str, graph: Graph, interface: api.Interface, options: Options) -> None:
        self.name, self.graph, self.interface, self.options = name, graph, interface, options
        fastmath = config.current().fastmath if options.fastmath is None else options.fastmath
        self.target = CpuTarget(loader.processor(), fastmath)

    def __repr__(self) -> str:
        return f"<irjit trace of {self.name}: {len(self.graph.nodes)} nodes>"

    @functools.cached_property
    def optimized(self) -> Graph:
        return pipeline.optimize(self.graph)

    @functools.cached_property
    def code(self) -> NativeCode:
        return pipeline.generate(self.optimized, self.target)

    @property
    def has_state(self) -> bool:
        """Whether a call may write to anything, or run a host call."""
        effects = (node.op for node in self.graph.walk() if node.op.effect)
        return bool(self.interface.effects) or any(op is not ops.CHECK for op in effects)

    def llvm(self, optimized: bool = False) -> str:
        """The LLVM IR as irjit wrote it, or as LLVM's own passes leave it."""
        text = self.code.llvm
        return loader.optimized_text(text, self.target.processor) if optimized else text

    def assembly(self) -> str:
        return loader.assembly(self.code.llvm, self.target.processor)

    def ptx(self, arch: str = "sm_90") -> str:
        """The function's GPU kernels. This needs no GPU and no CUDA install."""
        from irjit.gpu_compilation import GpuTrace

        return GpuTrace(self.name, self.graph, self.interface, self.options).ptx(arch)

    def passes(self) -> Passes:
        """The graph after each pass, with the pass's time."""
        from irjit.reports.passes import Passes

        return Passes(self.graph)

    def draw(self) -> Picture:
        """The optimised graph, with a box around each kernel. A notebook shows a trace as this."""
        from irjit.reports.drawing import draw

        return draw(self.optimized, self.target)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return self.draw()._repr_mimebundle_()

    def explain(self) -> Explanation:
        """The kernels, with their source lines and schedules, and the calls back to Python."""
        from irjit.reports.explain import Explanation

        return Explanation(pipeline.lower(self.optimized, self.target))

    def runnable_code(self) -> NativeCode:
        """`code`, with all that it refers to loaded into this process."""
        return self.code

    def load(self, code: NativeCode | None = None) -> dispatch.Version:
        """Make machine code, which applies only while the settings stay as they are."""
        key = api.Item(api.Constant(config.code_key), 0)
        guards = api.Is(key, api.Constant(config.code_key[0])), *self.interface.guards
        interface = dataclasses.replace(self.interface, guards=guards)
        machine = None
        if code is None:
            machine, code = graph_cache.machine_code(self.graph, self.target, lambda: self.code)
        return dispatch.load(self.graph, interface, code, machine)
