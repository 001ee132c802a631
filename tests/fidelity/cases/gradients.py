"""Derivatives against finite differences, or against a stated value where those do not apply.

Conventions: a value that is not selected contributes exactly 0, even if it is NaN or infinite;
ties in max and min share the gradient equally.
"""

import numpy as np
from kit import *


@derivative(lambda: [f64(4, 0, -1)], expect=lambda: [f64(0.25, 0, 0)])
def where_hides_a_square_root(x):
    return np.where(x > 0, np.sqrt(x), 0).sum()


@derivative(lambda: [f64(1, 1000, -1)])
def where_hides_an_overflow(x):
    return np.where(x > 0, x, np.exp(x) - 1).sum()


@derivative(lambda: [(f64(1, 2, 3), f64(0.5, nan, 4))])
def missing_data_is_skipped(prediction, observed):
    return np.nansum((prediction - observed) ** 2)


@derivative(
    lambda: [f64(3, 1, 3), f64(2, 2, 2)], expect=lambda: [f64(0.5, 0, 0.5), f64(1, 1, 1) / 3]
)
def ties_in_max(x):
    return x.max()


@derivative(lambda: [f64(0, 0, 0), f64(1000, 1000, -1000)])
def log_sum_exp_with_ties(x):
    top = x.max()
    return top + np.log(np.exp(x - top).sum())


@derivative(lambda: [f64(2, 3, 4), f64(2, 0, 4), f64(0, 3, 0)])
def product_with_zeros(x):
    return np.prod(x)


@derivative(lambda: [f64(2, 0, 3, 4), f64(0, 2, 0, 1)])
def cumulative_product_with_zeros(x):
    return np.cumprod(x).sum()


@derivative(lambda: [f64(0, -2, 1.5)])
def powers_at_zero_and_below(x):
    return (x**0 + x**1 + x**2 + x**2.0 + x**3).sum()


@derivative(lambda: [0.0, -1.5])
def polynomial_from_an_exponent_array(x):
    return np.sum(np.array([1.0, 2.0, 3.0]) * x ** np.arange(3))


@derivative(lambda: [(noise(4), i64(0, 2, 2, -1, 2))])
def repeated_indices_add_up(x, index):
    return np.sum(x[index] ** 2 * np.arange(5))


@derivative(lambda: [(noise(3, 1), noise(4, seed=1), 0.7)], argnums=(0, 1, 2))
def broadcasting_sums_back(column, row, scale):
    return np.sum(np.sin(column * row) * scale + np.where(row > 0, column, scale))


@derivative(lambda: [noise(5)])
def through_overwrites_and_views(x):
    y = x * x
    y[0] = 3.0
    tail = y[2:]
    tail *= x[:3]
    y[1:] += y[:-1]
    return np.sum(np.sin(y))


@derivative(lambda: [f64(1, -2, 3), f64(-1, 2, -3)])
def through_a_boolean_mask(x):
    return np.log(x[x > 0]).sum()


@derivative(lambda: [f64(0.9, 0.4), f64(5, 7), f64(0.1, 0.2)])
def through_a_while_loop(x):
    while x.sum() > 1:
        x = np.sin(x) * 0.5 + x * 0.1
    return (x**2).sum()


@derivative(lambda: [f64(-800, -30, 0, 30, 700)])
def softplus_below_overflow(x):
    return np.log(1 + np.exp(x)).sum()


@derivative(lambda: [f64(0, 800)], expect=lambda: [f64(0.5, 1)])
def softplus_past_overflow(x):
    return np.log(1 + np.exp(x)).sum()


@derivative(lambda: [f64(-800, 0, 800)])
def saturated_sigmoid(x):
    return np.sum(1 / (1 + np.exp(-x)))


@derivative(
    lambda: [f64(0, 2, 900)],
    kind="hessian",
    expect=lambda: [np.diag(f64(0.25, 0.25 / np.cosh(1) ** 2, 0))],
)
def logaddexp_is_smooth_at_a_tie(x):
    return np.logaddexp(x, 0).sum()


@derivative(lambda: [f64(3, 0), f64(1.5, 2)], kind="hessian")
def second_order_of_a_power(v):
    return v[0] ** v[1]


@derivative(
    lambda: [
        ({"w": noise(3, 2, dtype=np.float32), "b": f64(0.1, -0.2), "unused": ramp(2)}, noise(4, 3))
    ]
)
def gradient_mirrors_its_argument(params, x):
    return np.mean(np.tanh(x @ params["w"] + params["b"]) ** 2)


@derivative(lambda: [(spd(3) + ramp(3, 3) / 4, noise(3))], argnums=(0, 1))
def through_solve_and_determinant(a, b):
    return b @ np.linalg.solve(a, b) + np.linalg.slogdet(a)[1]


@script
def through_scan(t):
    scan = t.scan

    def loss(w, xs):
        def step(h, x):
            h = np.tanh(w @ h + x)
            return h, h.sum()

        last, sums = scan(step, np.zeros(2), xs)
        return last @ last + np.sum(sums**2)

    t.jit(t.grad(loss, argnums=(0, 1)))(noise(2, 2) / 2, noise(6, 2, seed=1))


@script
def per_example_gradients(t):
    def loss(w, x, y):
        return np.log1p(np.exp(-y * (w @ x)))

    t.jit(t.vmap(t.grad(loss), in_axes=(None, 1, 0)))(noise(3), noise(3, 3, seed=1), f64(1, -1, 1))


@script
def nested_derivatives_stay_apart(t):
    grad, jvp = t.grad, t.jvp

    def outer(x):
        return x * grad(lambda y: x * y * y + x)(x)

    def curvature_along(x, v):
        return jvp(grad(lambda z: np.sum(np.sin(z) * z[::-1])), (x,), (v,))

    t.record(grad(outer))(1.5)
    t.jit(curvature_along)(noise(3), noise(3, seed=1))


@derivative(lambda: [f64(1, 4, 9), f64(0.3, -1.2, 2.1)])
def past_a_failed_cholesky(x):
    try:
        return np.linalg.cholesky(np.diag(x)).sum()
    except np.linalg.LinAlgError:
        return (x**3).sum()


@derivative(lambda: [f64(0, 0, 0), f64(0, 1, -2)], kind="hessian")
def squared_magnitudes_curve_at_zero(x):
    return np.linalg.norm(x) ** 2 + np.sum(np.abs(x) ** 2) + np.sum(np.abs(x * (1 + 2j)) ** 2)


@derivative(lambda: [f64(-800, 0.5, 800)])
def inverse_squares_of_what_overflows(x):
    return np.sum(1 / (1 + np.exp(x)) ** 2 + 1 / np.cosh(x) ** 2)


@script
def scan_outputs_widen_after_the_first_step(t):
    scan = t.scan

    def running(xs):
        return scan(lambda total, x: (total + x, total), np.zeros(2, int), xs)

    t.jit(running)(noise(6, 2))
