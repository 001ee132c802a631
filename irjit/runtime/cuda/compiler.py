"""From kernels in LLVM IR to PTX. This needs no GPU and no CUDA install."""

from __future__ import annotations

import functools

import llvmlite
import llvmlite.binding as llvm

from irjit.codegen.ptx.machine import TRIPLE, Gpu
from irjit.runtime import cache, loader

PTX_VERSION = "+ptx81"  # the first with room for 32 KB of kernel parameters


@functools.cache
def _target() -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE)


def ptx(kernels: str, gpu: Gpu) -> str:
    def emit() -> bytes:
        with loader.lock:
            machine = _target().create_target_machine(gpu.llvm_name, PTX_VERSION, opt=3)
            with loader.optimized(kernels, machine, thorough=True) as module:
                return machine.emit_assembly(module).encode()

    this_module = __spec__.loader.get_data(__file__).hex()  # type: ignore[union-attr]
    return cache.fetch(emit, llvmlite.__version__, this_module, gpu.llvm_name, kernels).decode()
