"""The transformations done slowly in plain NumPy: central differences and Python loops."""

import numpy as np

STEP = 1e-3  # Cases keep at least 0.01 away from a kink, or state the expected value.


def tree_map(f, x, *rest):
    if isinstance(x, dict):
        return {k: tree_map(f, x[k], *(r[k] for r in rest)) for k in x}
    if isinstance(x, (tuple, list)):
        return type(x)(tree_map(f, *parts) for parts in zip(x, *rest))
    return None if x is None else f(x, *rest)


def slope(at):
    """Five-point central difference of at(h) around h = 0."""
    samples = [tree_map(np.array, at(k * STEP)) for k in (-2, -1, 1, 2)]
    return tree_map(lambda a, b, c, d: (a - d + 8 * (c - b)) / (12 * STEP), *samples)


def grad(f, argnums=0):
    """Also the Jacobian, when f returns an array."""

    def derivative(*args):
        if isinstance(argnums, tuple):
            return tuple(grad(f, n)(*args) for n in argnums)
        point = tree_map(lambda x: np.array(x, float), args[argnums])

        def partials(leaf, original):
            def moved(index, h):
                start = leaf[index]
                leaf[index] = start + h
                copy = tree_map(lambda x: x.copy()[()], point)
                leaf[index] = start
                return f(*args[:argnums], copy, *args[argnums + 1 :])

            columns = np.stack([slope(lambda h: moved(i, h)) for i in np.ndindex(leaf.shape)], -1)
            return columns.reshape(columns.shape[:-1] + leaf.shape).astype(np.result_type(original))

        return tree_map(partials, point, args[argnums])

    return derivative


def hessian(f, argnums=0):
    return grad(grad(f, argnums), argnums)


def jvp(f, primals, tangents):
    return f(*primals), slope(lambda h: f(*tree_map(lambda p, t: p + h * t, primals, tangents)))


def vmap(f, in_axes=0, out_axes=0):
    def mapped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        n = next(a.shape[k] for a, k in zip(args, axes) if k is not None)
        rows = [
            f(*(a if k is None else a.take(i, k) for a, k in zip(args, axes))) for i in range(n)
        ]
        return tree_map(lambda *r: np.stack(r, out_axes), *rows)

    return mapped


def scan(f, init, xs=None, length=None, reverse=False):
    lengths = [length]
    tree_map(lambda x: lengths.append(len(x)), xs)
    carry, ys = init, [None] * lengths[-1]
    for i in range(len(ys))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, tree_map(lambda x: x[i], xs))
    return carry, tree_map(lambda *y: np.stack(y), *ys)
