"""Sorting along the last axis, in NumPy's order: ascending, with NaN last."""

from __future__ import annotations

import numpy as np

from irjit.ir.graph import Node
from irjit.ir.ops import Extern
from irjit.ir.types import INDEX, ArrayType

SORT = Extern("sort", infer=lambda x: (x.type,), reference=lambda x: (np.sort(x),))
# With `stable`, equal elements keep their order.
ARGSORT = Extern(
    "argsort",
    infer=lambda x, *, stable: (ArrayType(INDEX, x.shape),),
    reference=lambda x, *, stable: (np.argsort(x, stable=stable),),
)


def sort(x: Node) -> Node:
    return SORT(x).results[0]


def argsort(x: Node, *, stable: bool = True) -> Node:
    return ARGSORT(x, stable=stable).results[0]
