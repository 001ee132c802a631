"""Compiles one elementwise op for a chosen target, so that one machine tests several."""

import ctypes
import platform
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from irjit.codegen import scalar
from irjit.codegen.assembler import POINTER, Complex, Function, Module
from irjit.ir import elementwise as ew
from irjit.ir.types import BOOL, INDEX, real_dtype

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: frozenset

    def machine(self):
        flags = ",".join(f"+{name}" for name in self.features - {"nvptx"})
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=flags, opt=2, jit=True)


def _x86(features):
    is_host = platform.machine() == "x86_64"
    triple = llvm.get_process_triple() if is_host else "x86_64-unknown-linux-gnu"
    return Target(triple, "x86-64", frozenset(features.split()))


TARGETS = {
    "avx512": _x86("sse4.1 avx avx2 fma f16c avx512f avx512dq avx512vl avx512bw"),
    "avx2": _x86("sse4.1 avx avx2 fma f16c"),
    "sse2": _x86("sse2"),
    "arm": Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
    "ptx": Target("nvptx64-nvidia-cuda", "sm_80", frozenset({"nvptx"})),
}
_HOST = {name for name, present in llvm.get_host_cpu_features().items() if present}
RUNNABLE = [name for name, target in TARGETS.items() if target.features <= _HOST]


def operand_dtypes(op, dtype):
    binary = "add sub mul scale div floor_div mod fmod pow copysign maximum minimum hypot atan2"
    binary += " lt le eq ne and or xor shift_left shift_right select complex"
    return [BOOL] * op.conditions + [dtype] * (2 if op.name in binary.split() else 1)


def table():
    """Every op that a back end is asked to emit."""
    ops = (op for op in vars(ew).values() if isinstance(op, ew.Elementwise))
    return [op for op in ops if op.expand is None]


def _load(function, pointer, dtype, lanes):
    if dtype.kind != "c":
        return function.load(pointer, dtype, lanes)
    pairs = function.load(pointer, real_dtype(dtype), 2 * lanes)
    return Complex(*(pairs.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1)))


def _store(function, value, pointer):
    if isinstance(value, Complex):
        lanes = value.real.lanes
        value = value.real.shuffle([k // 2 + k % 2 * lanes for k in range(2 * lanes)], value.imag)
    function.store(value, pointer)


def write_kernel(module, op, operands, result, lanes):
    """An operand is a dtype, for an array, or a NumPy scalar, for a constant."""
    function = Function(module)
    count, out = function.parameter(INDEX), function.parameter(POINTER)
    arrays = {k: function.parameter(POINTER) for k, x in enumerate(operands) if _is_array(x)}
    with function.range(0, count, lanes) as index:
        values = [
            _load(function, function.offset(arrays[k], index, x), x, lanes)
            if k in arrays
            else scalar.constant(function, x)
            for k, x in enumerate(operands)
        ]
        _store(function, scalar.apply(op, values, result), function.offset(out, index, result))
    function.ret()
    return function.define(f"kernel{len(module.definitions)}")


def _is_array(operand):
    return isinstance(operand, np.dtype)


def parsed(module, target):
    parsed_module = llvm.parse_assembly(str(module))
    parsed_module.triple = target.triple
    parsed_module.verify()
    return parsed_module


def run(op, *operands, target, lanes=8, dtype=None, fastmath=False):
    """`op` on 1-D arrays and on NumPy scalars, which are compiled in as constants."""
    result = np.dtype(dtype) if dtype else op.result(operands[-1].dtype)
    module = Module(TARGETS[target].features, fastmath)
    name = write_kernel(module, op, [x.dtype if x.ndim else x for x in operands], result, lanes)
    machine = TARGETS[target].machine()
    engine = llvm.create_mcjit_compiler(parsed(module, TARGETS[target]), machine)
    engine.finalize_object()
    size = max(x.size for x in operands)
    padded = -(-size // lanes) * lanes
    arrays = [np.empty(padded, result), *(np.resize(x, padded) for x in operands if x.ndim)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    signature(engine.get_function_address(name))(padded, *(x.ctypes.data for x in arrays))
    return arrays[0][:size]


def awkward(dtype):
    """Values at the edges of a dtype, and a few ordinary ones."""
    dtype = np.dtype(dtype)
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, 8, 10, 15, 16, 31, 32, 63, 64, 100, info.max // 3, info.max - 1]
        numbers = [*near, *(-n for n in near), info.max, info.min, info.min + 1]
        return np.array([n for n in dict.fromkeys(numbers) if n >= info.min], dtype)
    if dtype.kind == "c":
        parts = np.array([0, -0.0, 1, -2.5, 0.3, np.inf, -np.inf, np.nan], real_dtype(dtype))
        return ew.COMPLEX.reference(*pairs(parts))
    info = np.finfo(dtype)
    near = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.3, 1000.5, 1 / info.eps - 0.5, info.max, info.max / 3]
    near += [info.tiny, info.smallest_subnormal, 7 * info.smallest_subnormal, np.inf]
    return np.array([*near, *(-float(x) for x in near), np.nan], dtype)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_identical(actual, expected):
    """Equal bit for bit, but for the sign and payload of a NaN."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind in "fc":
        actual, expected = (np.array(x).view(real_dtype(x.dtype)) for x in (actual, expected))
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))
