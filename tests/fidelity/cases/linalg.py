"""np.linalg: failures, batches and dtypes. Signs of eigenvectors and factors are left out."""

import numpy as np
from kit import *
from numpy.linalg import LinAlgError

SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


@case(
    lambda: [(spd(2), ramp(2)), (np.array(SINGULAR), ramp(2)), (np.eye(2)[::-1], ramp(2))],
    raises=LinAlgError,
)
def solve_singular(a, b):
    return np.linalg.solve(a, b)


@case(lambda: [np.stack([spd(2), spd(2, 1)]), np.stack([spd(2), SINGULAR])], raises=LinAlgError)
def one_singular_matrix_in_a_batch(a):
    return np.linalg.inv(a)


@case(lambda: [spd(3), -spd(3), np.ones((3, 3))], raises=LinAlgError)
def cholesky_not_positive_definite(a):
    return np.linalg.cholesky(a)


@case(lambda: [spd(3), np.diag(f64(1, -1, 1)), spd(3, 1)])
def catch_a_failed_cholesky(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return np.linalg.cholesky(a + 2 * np.eye(3))


@case(lambda: [spd(4) + np.triu(np.ones((4, 4)), 1)])
def only_the_lower_triangle_is_read(a):
    return np.linalg.cholesky(a), np.linalg.eigvalsh(a)


@case(lambda: [noise(3, 3), np.array(SINGULAR), np.eye(2)[::-1], 1e3 * np.eye(120), noise(4, 2, 2)])
def determinants(a):
    sign, log = np.linalg.slogdet(a)
    return np.linalg.det(a), sign, log


@case(
    lambda: [
        (np.stack([spd(3, k) for k in range(3)]), noise(*shape))
        for shape in ((3,), (3, 3), (3, 3, 1))
    ]
)
def batched_solve_right_hand_sides(a, b):
    return np.linalg.solve(a, b)


@case(
    lambda: [
        np.array([[2, 1], [0, 3]]),
        spd(3).astype(np.float32),
        np.asfortranarray(spd(3) + ramp(3, 3)),
    ]
)
def inverse_keeps_its_input_and_dtype_rules(a):
    return np.linalg.inv(a), np.linalg.norm(a)


@case(lambda: [(noise(6, 2), noise(6, seed=1)), (np.ones((6, 2)), noise(6, seed=1))])
def least_squares_rank_deficient(a, b):
    x, residuals, rank, _ = np.linalg.lstsq(a, b)
    return x, residuals, rank
