"""irjit compiles unmodified NumPy functions to native CPU code and NVPTX kernels."""

import importlib
from typing import Any

from irjit import collector

__version__ = "0.1.0"

# Each public name and the module that defines it, which is imported on first use.
_HOMES = {
    "CheckError": "irjit.debugging.check",
    "debug_nans": "irjit.debugging.nans",
    "FormatError": "irjit.serial.container",
    "load": "irjit.storage.loading",
    "save": "irjit.storage.saving",
    "callback": "irjit.frontend.control",
    "cond": "irjit.frontend.control",
    "fori_loop": "irjit.frontend.control",
    "scan": "irjit.frontend.control",
    "while_loop": "irjit.frontend.control",
    "config": "irjit.config",
    "check_grads": "irjit.derived.checking",
    "checkpoint": "irjit.derived.custom",
    "custom_jvp": "irjit.derived.custom",
    "custom_vjp": "irjit.derived.custom",
    "stop_gradient": "irjit.derived.custom",
    "grad": "irjit.derived.gradients",
    "jvp": "irjit.derived.gradients",
    "value_and_grad": "irjit.derived.gradients",
    "vjp": "irjit.derived.gradients",
    "hessian": "irjit.derived.jacobians",
    "jacfwd": "irjit.derived.jacobians",
    "jacobian": "irjit.derived.jacobians",
    "jacrev": "irjit.derived.jacobians",
    "vmap": "irjit.derived.mapping",
    "extend": "irjit.extend",
    "nn": "irjit.nn",
    "optim": "irjit.optim",
    "random": "irjit.random",
    "cuda": "irjit.cuda",
    "DeviceArray": "irjit.cuda",
    "to_device": "irjit.cuda",
    "jit": "irjit.function",
    "profile": "irjit.profiling",
    "spec": "irjit.frontend.inputs",
    "top_k": "irjit.frontend.top_k",
    "TraceError": "irjit.ir.source",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'irjit' has no attribute {name!r}")
    with collector.paused():
        module = importlib.import_module(_HOMES[name])
    value = globals()[name] = module if _HOMES[name] == f"irjit.{name}" else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
