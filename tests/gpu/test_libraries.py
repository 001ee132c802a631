import numpy as np
import pytest
import scipy.linalg
from gpu.agreement import agree, numbers, on_device

import irjit


def on_the_gpu(function, *args, **options):
    assert not agree(function, *args, **options).trace(*args).explain().host_calls


def positive_definite(shape, dtype):
    root = numbers(shape, dtype) - 1
    return root @ root.conj().swapaxes(-1, -2) + shape[-1] * np.eye(shape[-1], dtype=dtype)


def test_sliced_broadcast_and_batched_operands_of_large_products():
    a, b = numbers((4, 200, 210), np.float32), numbers((210, 190), np.float32, 1)
    on_the_gpu(lambda a, b: (a @ b, a[:, 3:, 5:] @ b[5:], a @ a.swapaxes(1, 2), a[::-1] @ b), a, b)


@pytest.mark.parametrize("shape, dtype", [((20, 20), "f8"), ((2, 90, 90), "f4"), ((70, 70), "c16")])
def test_factorisations_and_solves(shape, dtype):
    def solve(a, b):
        return np.linalg.cholesky(a), np.linalg.solve(a[..., ::-1], b), np.linalg.slogdet(a)[1]

    on_the_gpu(solve, positive_definite(shape, dtype), numbers((*shape[:-1], 3), dtype))


@pytest.mark.parametrize("n", [20, 90])
@pytest.mark.parametrize("lower, trans, sides", [(True, 0, ()), (False, 1, ()), (True, 1, (4,))])
def test_triangular_solves(n, lower, trans, sides):
    def solve(a, b):
        return scipy.linalg.solve_triangular(a, b, trans, lower)

    on_the_gpu(solve, positive_definite((n, n), "f8"), numbers((n, *sides)))


@pytest.mark.parametrize("n", [20, 90])
def test_the_gradient_through_a_cholesky_factor(n):
    gradient = irjit.grad(lambda a: np.log(np.diag(np.linalg.cholesky(a))).sum())
    on_the_gpu(gradient, positive_definite((n, n), "f8"))


@pytest.mark.parametrize("n", [20, 90])
@pytest.mark.parametrize("function", [np.linalg.cholesky, np.linalg.inv])
def test_a_factorisation_that_fails_raises(function, n):
    with pytest.raises(np.linalg.LinAlgError):
        irjit.jit(lambda a: function(a))(on_device(np.ones((n, n))))


def test_the_gradient_of_a_gaussian_likelihood(either_schedule):
    def likelihood(a, y):
        factor = np.linalg.cholesky(a)
        return (np.linalg.solve(factor, y) ** 2).sum() + np.log(np.diag(factor)).sum()

    on_the_gpu(irjit.grad(likelihood), positive_definite((20, 20), "f8"), numbers(20))
