"""The type of a value: a dtype and a shape. Scalars are arrays with no axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from irjit.ir import sizes
from irjit.ir.sizes import Dim, Shape, Size

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INDEX = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
OBJECT = np.dtype(object)  # a scalar parameter that is only handed on to host calls


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts; any other dtype as it is."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def dtype_name(dtype: DType) -> str:
    return dtype.name if dtype.kind in "bO" else f"{dtype.kind}{dtype.itemsize * 8}"


@dataclass(frozen=True, slots=True)
class ArrayType:
    dtype: DType
    shape: Shape = ()

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    def map_sizes(self, convert: Callable[[Dim], Size]) -> ArrayType:
        shape = sizes.map_sizes(self.shape, convert)
        return self if shape == self.shape else ArrayType(self.dtype, shape)

    def render(self, size_text: Callable[[Size], str] = sizes.render) -> str:
        axes = f"[{', '.join(map(size_text, self.shape))}]" if self.shape else ""
        return dtype_name(self.dtype) + axes

    def __str__(self) -> str:
        return self.render()


class Sibling(sizes.Variable):
    """In the types of a node with several results: the size that result `index` holds."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        super().__init__(f"result{index}", sizes.SIZE_BOUNDS)
        self.index = index
