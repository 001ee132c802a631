"""Functions that Numba has compiled, and the ops that stand for calls of them."""
