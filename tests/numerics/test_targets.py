"""Every op assembles for every target, and needs no library there."""

import re

import numpy as np
import pytest
from numerics import kernels

from irjit.codegen.assembler import Module

LANES = {"avx512": 16, "avx2": 4, "sse2": 2, "arm": 4, "ptx": 1}
CALL = re.compile(r"^\s*(?:callq?|bl|call\.uni(?: \(\w+\),)?)\s+\*?([A-Za-z_]\w*)", re.MULTILINE)


@pytest.mark.parametrize("name", kernels.TARGETS)
def test_every_op_assembles_with_no_outside_call(name):
    target = kernels.TARGETS[name]
    module = Module(target.features)
    for op in kernels.table():
        for dtype in map(np.dtype, ["?", "i8", "f2", "f8"] + ["c8"] * (name == "ptx")):
            if dtype.kind in op.kinds and op.name not in ("cast", "bitcast"):
                operands = kernels.operand_dtypes(op, dtype)
                kernels.write_kernel(module, op, operands, op.result(dtype), LANES[name])
    assembly = target.machine().emit_assembly(kernels.parsed(module, target))
    called = set(CALL.findall(assembly)) | set(re.findall(r"movabsq\s+\$([A-Za-z_]\w*)", assembly))
    assert called
    assert all(symbol.startswith("math_") for symbol in called), called
