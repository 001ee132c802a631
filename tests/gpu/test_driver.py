"""What irjit assumes of the CUDA driver, against NVIDIA's own header."""

import ctypes
import re
from pathlib import Path

import pytest

from irjit.codegen.assembler import Module
from irjit.runtime.cuda import driver, frames

HEADER = Path("/usr/local/cuda/include/cuda.h")
FOUR_BYTES = r"int|unsigned int|CUdevice|CUresult|CU\w+(_attribute|Mode)"


def width_in_c(parameter):
    type = re.sub(r"\w+$", "", parameter.strip()).strip()
    return 1 if type == "unsigned char" else 4 if re.fullmatch(FOUR_BYTES, type) else 8


@pytest.mark.skipif(not HEADER.exists(), reason="needs the CUDA toolkit's cuda.h")
def test_every_signature_is_the_headers():
    text = HEADER.read_text().replace("cuGraphInstantiate(", "cuGraphInstantiateWithFlags(")
    for name, types in driver.SIGNATURES.items():
        plain = name.removesuffix("_v2")
        current = re.search(rf"#define {plain}\s+(?:\w+\()?({plain}_v\d)", text)
        assert name == (current[1] if current else plain)
        parameters = re.search(rf"CUresult\s+CUDAAPI\s+{plain}\s*\((.*?)\);", text, re.DOTALL)[1]
        widths = [width_in_c(x) for x in parameters.split(",") if x != "void"]
        assert list(map(ctypes.sizeof, types)) == widths, name


def test_native_code_calls_the_driver_with_those_signatures():
    module = Module()
    frames.define(module)
    calls = re.findall(r"call i32 @(cu\w+)\((.*)\)", str(module))
    assert calls
    for name, arguments in calls:
        types = (argument.split()[0] for argument in arguments.split(","))
        widths = [8 if type == "ptr" else int(type[1:]) // 8 for type in types]
        assert widths == list(map(ctypes.sizeof, driver.SIGNATURES[name])), name
