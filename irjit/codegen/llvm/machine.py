"""What the schedules need to know of a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from irjit.codegen.abi import Processor


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    smallest_masked_item: int  # bytes; narrower items have no masked load and store

    @staticmethod
    def of(processor: Processor) -> Machine:
        if "avx512bw" in processor.features:
            return Machine(64, 32, 1)
        if "avx2" in processor.features:
            return Machine(32, 16, 4)
        return Machine(16, 16 if "sse2" in processor.features else 32, 32)
