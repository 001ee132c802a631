"""Factorisations and solves. Operands are stacks of matrices with the same leading axes.

None of these raises. A factorisation that can fail says so in its last result, a bool for
each matrix, so that `LinAlgError` comes from an ordinary check.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as loops

from irjit.ir import matrices, sizes, tiny_matrices as tiny
from irjit.ir.graph import Node, Op
from irjit.ir.ops import Array, Extern, require
from irjit.ir.sizes import Shape
from irjit.ir.types import BOOL, INDEX, ArrayType, DType, real_dtype

Types = tuple[ArrayType, ...]


def _stacked(a: Any, core: Shape, dtype: DType | None = None) -> ArrayType:
    return ArrayType(dtype or a.dtype, (*a.shape[:-2], *core))


def _rank_bound(a: Any) -> Shape:
    return (sizes.minimum(*a.shape[-2:]),)


def _solution_type(a: Node, *others: Node, **attrs: Any) -> Types:
    b = others[-1]
    matched = a.dtype == b.dtype and a.shape == (*b.shape[:-1], b.shape[-2])
    require(matched, "a solve takes [..., n, n] and [..., n, k]", a, b)
    return (b.type,)


def _with_scipy(infer: Callable[..., Types], compute: Callable[..., Any]) -> dict[str, Any]:
    """An op's fields, given `compute(routine, *operands, **attrs)` for one matrix."""

    def reference(*arrays: Array, **attrs: Any) -> list[Array]:
        from scipy.linalg import get_blas_funcs, get_lapack_funcs

        def routine(name: str) -> Any:
            return (get_blas_funcs if name == "trsm" else get_lapack_funcs)(name, arrays[:1])

        typed = [_Typed(x) for x in arrays]
        results = [np.zeros(t.shape, t.dtype) for t in infer(*typed, **attrs)]  # type: ignore[type-var]
        for index in np.ndindex(arrays[0].shape[:-2]) if results[0].size else ():
            for result, part in zip(
                results, compute(routine, *(x[index] for x in arrays), **attrs)
            ):
                result[index] = part
        return results

    return {"infer": infer, "reference": reference}


class _Typed:
    """An array, as a type rule sees a node."""

    def __init__(self, array: Array) -> None:
        self.dtype, self.shape = array.dtype, array.shape
        self.type = ArrayType(array.dtype, array.shape)


def _cholesky(routine: Any, a: Array) -> tuple[Array, bool]:
    factor, info = routine("potrf")(a, lower=True)
    return factor, info > 0


def _triangular_solve(routine: Any, a: Array, b: Array, **form: bool) -> list[Array]:
    return [
        routine("trsm")(1, a, b, lower=form["lower"], trans_a=form["transpose"], diag=form["unit"])
    ]


def _triangular_inverse(routine: Any, a: Array, *, lower: bool) -> list[Array]:
    return [(np.tril if lower else np.triu)(routine("trtri")(a, lower=lower)[0])]


# The lower factor, from the lower triangle.
CHOLESKY = Extern(
    "cholesky",
    expand=tiny.cholesky,
    **_with_scipy(lambda a: (a.type, _stacked(a, (), BOOL)), _cholesky),
)
# Both factors in one matrix, and the row that each row in turn was exchanged with.
LU = Extern(
    "lu",
    expand=tiny.lu,
    **_with_scipy(
        lambda a: (a.type, _stacked(a, _rank_bound(a), INDEX)),
        lambda routine, a: routine("getrf")(a)[:2],
    ),
)
# `(factors, pivots, b)`, where no pivot is out of range.
LU_SOLVE = Extern(
    "lu_solve",
    expand=tiny.lu_solve,
    **_with_scipy(
        _solution_type,
        lambda routine, lu, pivots, b, *, transpose: routine("getrs")(lu, pivots, b, transpose)[:1],
    ),
)
# Reads only the `lower` or the upper triangle, and takes its diagonal as ones if `unit`.
TRIANGULAR_SOLVE = Extern(
    "triangular_solve",
    expand=tiny.triangular_solve,
    **_with_scipy(_solution_type, _triangular_solve),
)
TRIANGULAR_INVERSE = Extern(
    "triangular_inverse",
    expand=tiny.triangular_inverse,
    **_with_scipy(lambda a, *, lower: (a.type,), _triangular_inverse),
)


def triangular_solve(
    a: Node, b: Node, *, lower: bool, unit: bool = False, transpose: bool = False
) -> Node:
    return TRIANGULAR_SOLVE(a, b, lower=lower, unit=unit, transpose=transpose).results[0]


def cholesky_adjoint_formula(factor: Node, cotangent: Node) -> tuple[Node]:
    pulled = matrices.product(matrices.transposed(factor), matrices.triangle(cotangent, True))
    half = triangular_solve(factor, matrices.mirrored(pulled), lower=True, transpose=True)
    whole = triangular_solve(factor, matrices.transposed(half), lower=True, transpose=True)
    return (matrices.halved_diagonal(whole),)


# The cotangent of a real matrix, from its Cholesky factor and the factor's cotangent. Done by
# blocks, it takes a sixth of the formula's arithmetic.
CHOLESKY_ADJOINT = Extern(
    "cholesky_adjoint",
    infer=_solution_type,
    reference=matrices.evaluating(cholesky_adjoint_formula),
    expand=tiny.cholesky_adjoint,
)


@dataclass(eq=False, repr=False, kw_only=True)
class Decomposition(Extern):
    """One of NumPy's own loops over LAPACK, so that signs and order come out as in NumPy."""

    infer: Callable[..., Any] = field(init=False)
    outputs: Callable[..., Types]  # (*operands, **attrs) -> the types of the loop's outputs
    loop: Callable[..., np.ufunc]  # (**attrs)
    overwrites: bool = False  # It works in a copy of its operand, which is then the first result.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.infer, self.reference = self._types, self._run

    def _types(self, a: Node, *others: Node, **attrs: Any) -> Types:
        copy = [a.type] if self.overwrites else []
        return (*copy, *self.outputs(a, *others, **attrs), _stacked(a, (), BOOL))

    def _run(self, a: Array, *others: Array, **attrs: Any) -> list[Array]:
        copy, failures = [a.copy()] if self.overwrites else [], []
        outs = [np.zeros(t.shape, t.dtype) for t in self.outputs(a, *others, **attrs)]  # type: ignore[type-var]
        with np.errstate(invalid="call", call=lambda *report: failures.append(report)):
            self.loop(**attrs)(*(copy or [a]), *others, *outs)
        return [*copy, *outs, np.full(a.shape[:-2], bool(failures))]


def _eigen_types(a: Any, values: DType, vectors: DType, wanted: bool) -> Types:
    return (_stacked(a, a.shape[-1:], values), _stacked(a, a.shape[-2:], vectors))[: 1 + wanted]


def _eig_types(a: Any, *, vectors: bool) -> Types:
    dtype = np.result_type(a.dtype, np.complex64)
    return _eigen_types(a, dtype, dtype, vectors)


def _svd_types(a: Any, *, vectors: bool, full: bool) -> Types:
    (m, n), (k,) = a.shape[-2:], _rank_bound(a)
    values = _stacked(a, (k,), real_dtype(a.dtype))
    left, right = ((m, m), (n, n)) if full else ((m, k), (k, n))
    return (_stacked(a, left), values, _stacked(a, right)) if vectors else (values,)


def _least_squares_types(a: Any, b: Any, cutoff: Any) -> Types:
    real, sides = real_dtype(a.dtype), b.shape[-1]
    rank, values = _stacked(a, (), np.dtype(np.intc)), _stacked(a, _rank_bound(a), real)
    return _stacked(a, (a.shape[-1], sides)), _stacked(a, (sides,), real), rank, values


EIGH = Decomposition(
    "eigh",
    outputs=lambda a, *, vectors, lower: _eigen_types(a, real_dtype(a.dtype), a.dtype, vectors),
    loop=lambda *, vectors, lower: getattr(
        loops, ("eigh" if vectors else "eigvalsh") + ("_lo" if lower else "_up")
    ),
)
EIG = Decomposition(
    "eig", outputs=_eig_types, loop=lambda *, vectors: loops.eig if vectors else loops.eigvals
)
SVD = Decomposition(
    "svd",
    outputs=_svd_types,
    loop=lambda *, vectors, full: (loops.svd_f if full else loops.svd_s) if vectors else loops.svd,
)
# The solution, its squared residuals, the rank and the singular values.
LEAST_SQUARES = Decomposition("lstsq", outputs=_least_squares_types, loop=lambda: loops.lstsq)
# R with Householder vectors below it, and their weights.
REFLECTORS = Decomposition(
    "reflectors",
    outputs=lambda a: (_stacked(a, _rank_bound(a)),),
    loop=lambda: loops.qr_r_raw,
    overwrites=True,
)
# The Q that `REFLECTORS` stand for. It can be `complete` only if they are taller than wide.
REFLECTION = Decomposition(
    "reflection",
    outputs=lambda a, weights, *, complete: (
        _stacked(a, (a.shape[-2], a.shape[-2] if complete else weights.shape[-1])),
    ),
    loop=lambda *, complete: loops.qr_complete if complete else loops.qr_reduced,
)

# Which results of which ops are lower (True) or upper (False) triangular.
TRIANGULAR_RESULTS: dict[tuple[Op, int], bool] = {(CHOLESKY, 0): True}
