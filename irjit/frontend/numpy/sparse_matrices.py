"""Making a sparse matrix from its three arrays, which is how its stored values get a gradient."""

from __future__ import annotations

import functools
from typing import Any

from irjit.frontend import sparse
from irjit.frontend.lowering import lowers
from irjit.frontend.numpy.convert import need


def _from_arrays(kind: str, arg1: Any, shape: Any) -> sparse.SparseMatrix:
    need(isinstance(arg1, tuple) and len(arg1) == 3)
    data, indices, indptr = arg1
    return sparse.compressed(kind, data, indices, indptr, shape)


for _kind in sparse.KINDS:
    lowers(f"scipy.sparse.{_kind}")(functools.partial(_from_arrays, _kind))


@lowers("scipy.sparse.issparse")
def issparse(x: Any) -> bool:
    need(isinstance(x, sparse.SparseMatrix) or hasattr(type(x), "node"))
    return isinstance(x, sparse.SparseMatrix)
