"""Finds native routines in NumPy: its BLAS and LAPACK, its ufunc loops and its sorts.

Each look-up gives None if this build has no such routine. The op then runs through Python.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from irjit.codegen.assembler import INT32
from irjit.ir.types import INDEX, DType

_CORE: Any = np._core._multiarray_umath  # type: ignore[attr-defined]
_BUNDLED_NAMES = ("scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64")  # all with 64-bit integers
_LOOP_CAPSULE = b"numpy_1.24_ufunc_call_info"
_GET_ARRAY_FUNCTIONS = 365  # a slot of NumPy's C API
_SORTS, _ARGSORTS, _STABLE = 33, 36, 2  # slots of `PyArray_ArrFuncs`

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: Any) -> int:
    return _capsule_pointer(capsule, _capsule_name(capsule))


def _slot(table: int, index: int) -> int:
    return ctypes.c_size_t.from_address(table + 8 * index).value


class Fortran(NamedTuple):
    address: int
    integer: DType


@functools.cache
def fortran_routine(name: str) -> Fortran | None:
    """From NumPy's own library if it shows its symbols, since SciPy's has threads of its own."""
    library = ctypes.CDLL(_CORE.__file__)
    for pattern in _BUNDLED_NAMES:
        if routine := getattr(library, pattern.format(name), None):
            return Fortran(ctypes.cast(routine, ctypes.c_void_p).value or 0, INDEX)
    try:
        from scipy.linalg import cython_blas, cython_lapack
    except ImportError:
        return None
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    is_narrow = b" int *" in _capsule_name(capsule)
    return Fortran(_contents(capsule), INT32) if is_narrow else None


class UfuncLoop(NamedTuple):
    """`function(context, pointers, sizes, strides, auxiliary)`, valid while `owner` lives."""

    function: int
    context: int
    auxiliary: int
    owner: Any
    name: str


@functools.cache
def ufunc_loop(ufunc: Any, dtypes: tuple[DType, ...]) -> UfuncLoop | None:
    resolved, capsule = ufunc._resolve_dtypes_and_context(dtypes)
    if resolved != dtypes or _capsule_name(capsule) != _LOOP_CAPSULE:
        return None
    ufunc._get_strided_loop(capsule)
    function, context, auxiliary, flags = (_slot(_contents(capsule), k) for k in range(4))
    needs_python = flags & 0xFF
    name = f"{ufunc.__name__}_{dtypes[0]}"
    return None if needs_python else UfuncLoop(function, context, auxiliary, capsule, name)


@functools.cache
def sort_function(dtype: DType, indirect: bool, stable: bool) -> int | None:
    """`sort(data, count, null)`, or if `indirect`, `argsort(data, positions, count, null)`."""
    getter = _slot(_contents(_CORE._ARRAY_API), _GET_ARRAY_FUNCTIONS)
    table = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(getter)(dtype)
    return _slot(table, (_ARGSORTS if indirect else _SORTS) + _STABLE * stable) or None
