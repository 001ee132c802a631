"""NumPy's elementwise ops in LLVM IR, on scalars and vectors, for every target.

Nothing here calls a C library. A lane's result depends on that lane's operands alone.
"""

from irjit.codegen.scalar import (  # noqa: F401  (each registers its ops)
    arithmetic,
    complex_functions,
    complexes,
    division,
    exponential,
    logarithm,
    power,
    special,
    trigonometric,
)
from irjit.codegen.scalar.dispatch import apply, constant, multiply_add

__all__ = ["apply", "constant", "multiply_add"]
