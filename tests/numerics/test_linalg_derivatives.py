"""Derivatives of linear algebra against finite differences, and batching against a loop."""

import numpy as np
import pytest
import scipy.linalg as sl
from numerics.outcomes import assert_close, assert_derivatives, noise, positive_definite
from numpy import linalg as la
from reference import reference_jit

import irjit
from irjit.codegen.llvm.routines import strips


def through_cholesky(a):
    factor = la.cholesky(a)
    return la.solve(factor, a[0]), la.inv(factor)


OF_SQUARES = {
    "solve": lambda a: la.solve(a, a.T**2),
    "inverse and determinants": lambda a: (la.inv(a), la.det(a / 8), *la.slogdet(a)),
    "cholesky": through_cholesky,
    "triangle": lambda a: sl.solve_triangular(a / 9, a[1], "T", unit_diagonal=True),
    "cho_solve": lambda a: sl.cho_solve(sl.cho_factor(a), a[0] ** 2),
    "lu_solve": lambda a: sl.lu_solve(sl.lu_factor(a[::-1]), a[0] ** 2, 1),
    "eigh": lambda a: (la.eigvalsh(a, "U"), abs(la.eigh(a)[1]) ** 2),
}
OF_RECTANGLES = {
    "qr": lambda a: (*la.qr(a), la.qr(a, "complete")[1]),
    "svd": lambda a: (la.svdvals(a), abs(la.svd(a)[0][:, :2]), abs(la.svd(a, False)[2])),
    "pinv": lambda a: la.pinv(a),
    "lstsq": lambda a: la.lstsq(a, np.cos(a[:, 0]))[0],
    "lu": lambda a: sl.lu_factor(a)[0],
}


@pytest.mark.parametrize("n, dtype", [(3, "f8"), (7, "f8"), (2, "c16")])
@pytest.mark.parametrize("name", OF_SQUARES)
def test_derivatives_of_square_matrices(name, n, dtype):
    a = positive_definite(n, dtype=dtype) + noise(n, n, dtype=dtype) / 10
    assert_derivatives(OF_SQUARES[name], a)


@pytest.mark.parametrize("shape, dtype", [((5, 3), "f8"), ((2, 4), "f8"), ((3, 2), "c16")])
@pytest.mark.parametrize("name", OF_RECTANGLES)
def test_derivatives_of_rectangles(name, shape, dtype):
    assert_derivatives(OF_RECTANGLES[name], noise(*shape, dtype=dtype))


def test_derivatives_of_complex_eigenvalues_and_their_vectors():
    assert_derivatives(lambda a: (la.eigvals(a), *la.eig(a)), noise(4, 4, dtype="c16"))
    assert_derivatives(lambda a: la.eigvals(a), noise(4, 4))


def test_derivative_of_residuals():
    assert_derivatives(lambda a, b: la.lstsq(a, b)[1].sum(), noise(6, 2), noise(6))


def test_second_derivatives():
    def mixed(a):
        return la.cholesky(a).sum() + la.solve(a, a[0] ** 2).sum() + la.det(a / 8) + la.inv(a)[0, 1]

    assert_derivatives(irjit.grad(mixed), positive_definite(7))


@pytest.mark.parametrize("n", [1, 3, 6, 7, 70])
def test_each_form_of_the_cholesky_gradient(n):
    a, weights = positive_definite(n), noise(n, n)
    change = noise(n, n, seed=1)
    loss = lambda a: (la.cholesky(a) * weights).sum()
    slope = reference_jit(lambda a: irjit.jvp(loss, (a,), (change,))[1])(a)
    np.testing.assert_allclose((irjit.grad(loss)(a) * change).sum(), slope, rtol=1e-10)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_gradient_of_the_determinant_of_a_singular_matrix(n):
    a = noise(n, n)
    a[-1] = 0
    minors = [la.det(np.delete(a[:-1], j, 1)) * (-1) ** (n - 1 + j) for j in range(n)]
    expected = np.vstack([np.zeros((n - 1, n)), minors])
    assert_close(irjit.grad(lambda a: la.det(a))(a), expected)


def test_repeated_eigenvalues_have_a_finite_gradient():
    assert_close(irjit.grad(lambda a: la.eigh(a)[0].sum())(np.eye(3)), np.eye(3))


@pytest.mark.parametrize("n", [2, 7])
def test_batching(n):
    def several(a, b):
        factor = sl.solve_triangular(a, b, lower=True)
        return la.solve(a, b), factor, la.det(a), la.cholesky(a), la.eigvalsh(a), la.qr(a)[1]

    a, b = positive_definite(4, n), noise(4, n)
    for axes, matrices in ((0, a), ((None, 0), np.broadcast_to(a[0], a.shape))):
        expected = tuple(map(np.array, zip(*map(several, matrices, b))))
        assert_close(irjit.vmap(several, axes)(a if axes == 0 else a[0], b), expected)


def test_large_matrices_advance_by_groups_of_strips(monkeypatch):
    monkeypatch.setattr(strips, "_ROWS_PER_GROUPED_STRIP", 40)
    a = positive_definite(101)
    half_log_determinant = lambda a: np.log(np.diag(la.cholesky((a + a.T) / 2))).sum()
    value, gradient = irjit.value_and_grad(half_log_determinant)(a)
    assert_close((value, gradient), (la.slogdet(a)[1] / 2, la.inv(a) / 2))
