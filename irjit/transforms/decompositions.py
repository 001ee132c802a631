"""QR, eigenvalues, singular values and least squares, with their derivatives."""

from __future__ import annotations

from collections.abc import Sequence

from irjit.ir import build, elementwise as ew, linalg, matrices as m, sizes
from irjit.ir.graph import Node, Op
from irjit.ir.types import ArrayType
from irjit.transforms.rules import Tangent, batch_rule, dense, jvp_rule, over_leading_axes
from irjit.transforms.smooth import STOP_GRADIENT
from irjit.transforms.solves import Factored, known_value_op

Nodes = Sequence[Node]
Tangents = Sequence[Tangent]


def _qr_types(a: Node, *, complete: bool) -> tuple[ArrayType, ArrayType]:
    *batch, height, width = a.shape
    inner = height if complete else sizes.minimum(height, width)
    return ArrayType(a.dtype, (*batch, height, inner)), ArrayType(a.dtype, (*batch, inner, width))


def _qr(a: Node, *, complete: bool) -> Nodes:
    reflectors, weights, _ = linalg.REFLECTORS(a).results
    q = linalg.REFLECTION(reflectors, weights, complete=complete).results[0]
    return q, m.triangle(m.rows(reflectors, 0, q.shape[-1]), lower=False)


QR = Op("qr", infer=_qr_types, reference=m.evaluating(_qr), expand=_qr)
linalg.TRIANGULAR_RESULTS[QR, 1] = False
PSEUDO_INVERSE = known_value_op("pseudo_inverse")

batch_rule(QR, linalg.EIGH, linalg.EIG, linalg.SVD, linalg.LEAST_SQUARES)(over_leading_axes)


def _completed(basis: Node, change: Node) -> Node:
    """The change of a square `basis`, from that of its first columns. Nothing fixes the other
    columns, so they turn as little as keeps them orthogonal."""
    size, known = basis.shape[-1], change.shape[-1]
    if size == known:
        return change
    rest = m.columns(basis, known, size - known)
    turned = -m.product(m.columns(basis, 0, known), m.product(m.adjoint(change), rest))
    return build.concat([change, turned], basis.ndim - 1)


@jvp_rule(QR)
def _qr_jvp(out: Nodes, operands: Nodes, tangents: Nodes, *, complete: bool) -> Nodes:
    (a,), (change,) = operands, tangents
    k = sizes.minimum(*a.shape[-2:])
    q, r = m.columns(out[0], 0, k), m.rows(out[1], 0, k)
    flipped = m.transposed(m.columns(change, 0, k))
    over_r = linalg.triangular_solve(m.columns(r, 0, k), flipped, lower=False, transpose=True)
    inner = m.product(m.adjoint(q), m.transposed(over_r))
    half = m.halved_diagonal(inner)
    q_change = m.product(q, half - m.adjoint(half) - inner) + m.transposed(over_r)
    r_change = m.triangle(m.product(m.adjoint(q), change - m.product(q_change, r)), lower=False)
    return _completed(out[0], q_change), m.resized(r_change, a.ndim - 2, out[1].shape[-2])


def _over(x: Node, divisor: Node) -> Node:
    """Zero stays zero, so that equal values matter only if their vectors do."""
    return ew.SCALE(x, build.cast(1 / divisor, x.dtype))


def _over_gaps(x: Node, values: Node) -> Node:
    gaps = m.as_row(values) - m.as_column(values)
    return ew.SELECT(m.on_diagonal(x.shape), 0, _over(x, gaps))


def _real_diagonal_of_product(a: Node, b: Node) -> Node:
    return m.real_part(m.total(a * m.transposed(b)))


@jvp_rule(linalg.EIGH)
def _eigh_jvp(
    out: Nodes, operands: Nodes, tangents: Nodes, *, vectors: bool, lower: bool
) -> Tangents:
    values, basis, _ = out if vectors else linalg.EIGH(*operands, vectors=True, lower=lower).results
    moved = m.product(m.mirrored(tangents[0] if lower else m.adjoint(tangents[0])), basis)
    values_change = _real_diagonal_of_product(m.adjoint(basis), moved)
    if not vectors:
        return values_change, None
    turn = _over_gaps(m.product(m.adjoint(basis), moved), values)
    return values_change, m.product(basis, turn), None


@jvp_rule(linalg.EIG)
def _eig_jvp(out: Nodes, operands: Nodes, tangents: Nodes, *, vectors: bool) -> Tangents:
    """LAPACK gives each vector unit length, and makes its largest entry real."""
    values, basis, _ = out if vectors else linalg.EIG(*operands, vectors=True).results
    inner = Factored(basis).solve(m.product(build.cast(tangents[0], basis.dtype), basis))
    if not vectors:
        return m.diagonal(inner), None
    each, moved = m.transposed(basis), m.transposed(m.product(basis, _over_gaps(inner, values)))
    largest = m.as_column(build.reduce(ew.ABS(each), [each.ndim - 1], ew.MAXIMUM, arg=True))
    turn = ew.IMAG(m.take_along_rows(moved, largest)) / ew.REAL(m.take_along_rows(each, largest))
    stretch = m.as_column(ew.REAL(m.total(m.conjugate(each) * moved)))
    return m.diagonal(inner), m.transposed(moved - each * ew.COMPLEX(stretch, turn)), None


def _singular_values_change(a: Node, change: Node) -> Node:
    u, _, vh, _ = linalg.SVD(a, vectors=True, full=False).results
    return _real_diagonal_of_product(m.product(m.adjoint(u), change), m.adjoint(vh))


@jvp_rule(linalg.SVD)
def _svd_jvp(
    out: Nodes, operands: Nodes, tangents: Nodes, *, vectors: bool, full: bool
) -> Tangents:
    (a,), (change,) = operands, tangents
    if not vectors:
        return _singular_values_change(a, change), None
    values, k = out[1], out[1].shape[-1]
    u, v = m.columns(out[0], 0, k), m.adjoint(m.rows(out[2], 0, k))
    moved = m.product(change, v)
    inner = m.product(m.adjoint(u), moved)
    shared = _over_gaps((inner + m.adjoint(inner)) * 0.5, values)
    opposed = _over((inner - m.adjoint(inner)) * 0.5, m.as_row(values) + m.as_column(values))
    u_change, v_change = m.product(u, shared + opposed), m.product(v, shared - opposed)
    if a.shape[-2] != k:
        u_change = u_change + _over(moved - m.product(u, inner), m.as_row(values))
    if a.shape[-1] != k:
        outside = m.product(m.adjoint(change), u) - m.product(v, m.adjoint(inner))
        v_change = v_change + _over(outside, m.as_row(values))
    vh_change = m.adjoint(_completed(m.adjoint(out[2]), v_change))
    return _completed(out[0], u_change), m.real_part(m.diagonal(inner)), vh_change, None


def pseudo_inverse(a: Node, cutoff: Node) -> tuple[Node, Node]:
    """Drops singular values up to `cutoff` times the largest. Also tells where the SVD failed."""
    u, values, vh, failed = linalg.SVD(STOP_GRADIENT(a), vectors=True, full=False).results
    largest = build.reduce(values, [values.ndim - 1], ew.MAXIMUM)
    kept = ew.SELECT(values > m.as_column(largest * STOP_GRADIENT(cutoff)), 1 / values, 0)
    scaled = m.as_column(build.cast(kept, a.dtype)) * m.adjoint(u)
    return PSEUDO_INVERSE(a, m.product(m.adjoint(vh), scaled)), failed


def _solution_change(a: Node, inverse: Node, change: Node, x: Node, residual: Node) -> Node:
    """How `x = inverse @ b` moves with `a` at a fixed rank, after Golub and Pereyra."""
    back = m.adjoint(change)
    sideways = m.product(back, m.product(m.adjoint(inverse), x))
    pulled = m.product(m.adjoint(inverse), m.product(back, residual))
    return sideways + m.product(inverse, pulled - m.product(change, x) - m.product(a, sideways))


@jvp_rule(PSEUDO_INVERSE)
def _pseudo_inverse_jvp(out: Node, operands: Nodes, tangents: Nodes) -> Node:
    """`_solution_change` for an identity `b`, with no product larger than the matrix."""
    a, change, x = operands[0], tangents[0], out
    is_wide = sizes.known_lt(*a.shape[-2:])
    if is_wide:
        a, change, x = map(m.adjoint, (a, change, x))
    back, gram = m.adjoint(change), m.product(x, m.adjoint(x))
    sideways = m.product(back, m.adjoint(x))
    inner = sideways - m.product(x, a, sideways) - m.product(x, change)
    whole = m.product(gram, back) + m.product(inner - m.product(gram, m.product(back, a)), x)
    return m.adjoint(whole) if is_wide else whole


@jvp_rule(linalg.LEAST_SQUARES)
def _least_squares_jvp(out: Nodes, operands: Nodes, tangents: Tangents) -> Tangents:
    (a, b, cutoff), x, a_change = operands, out[0], tangents[0]
    inverse, residual = pseudo_inverse(a, cutoff)[0], b - m.product(a, x)
    moved = dense(tangents[1], b)
    x_change, values_change = m.product(inverse, moved), None
    if a_change:
        x_change = x_change + _solution_change(a, inverse, a_change, x, residual)
        moved, values_change = moved - m.product(a_change, x), _singular_values_change(a, a_change)
    return (
        x_change,
        _real_diagonal_of_product(m.adjoint(residual), moved) * 2,
        None,
        values_change,
        None,
    )
