"""Programs of many kinds, beyond the workloads, at a tiny, a cache-sized and a memory-sized input.

    python benchmarks/kinds.py [NAME ...] [--peer-python .peers/bin/python]

Each is timed under irjit, NumPy and, where it can run them unchanged, JAX and Numba.
"""

import argparse
import json
import statistics
import subprocess
import sys
import warnings

import numpy as np
from run import adapter, check, map_arrays, seconds_per_call

ELEMENTS = {"tiny": 2**8, "cache": 2**16, "memory": 2**23}
PROGRAMS = {}
random = np.random.default_rng(0)


def program(make_args):
    """`make_args(n)` gives arguments with about `n` elements."""

    def register(function):
        PROGRAMS[function.__name__] = function, make_args
        return function

    return register


def normal(*shape, dtype="f8"):
    return random.standard_normal(shape).astype(dtype)


def root(n, degree=2):
    return max(round(n ** (1 / degree)), 3)


def square(n, dtype="f8"):
    return normal(root(n), root(n) + 1, dtype=dtype)


def image(n, *channels):
    return random.integers(0, 256, (root(n), root(n), *channels), dtype="u1")


@program(lambda n: [image(n, 3)])
def grey(rgb):
    wide = rgb.astype(np.uint16)
    return ((77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2]) >> 8).astype(np.uint8)


@program(lambda n: [image(n)])
def erode(x):
    rows = np.minimum(np.minimum(x[:-2], x[1:-1]), x[2:])
    return np.minimum(np.minimum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


@program(lambda n: [image(n), random.integers(0, 256, 256, dtype="u1")])
def look_up(x, table):
    return table[x]


@program(lambda n: [square(n, "c16"), square(n, "c16")])
def complex_step(z, c):
    z = z * z + c
    return z, np.abs(z).sum()


@program(lambda n: [np.asfortranarray(square(n)), square(n)])
def mixed_orders(a, b):
    return a * 2 + b


@program(lambda n: [normal(root(n), root(n), dtype="f4")])
def symmetrise(a):
    return 0.5 * (a + a.T)


@program(lambda n: [square(4 * n, "f4")])
def downsample(x):
    rows, columns = x.shape[0] // 2 * 2, x.shape[1] // 2 * 2
    return x[:rows:2, :columns:2] + x[1:rows:2, 1:columns:2]


@program(lambda n: [normal(*[root(n, 3)] * 3, dtype="f4")])
def middle_axis(x):
    return x.mean(axis=1), x.max(axis=1)


@program(lambda n: [square(n)])
def standardise(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


@program(lambda n: [square(n)])
def integral_image(x):
    return x.cumsum(axis=0).cumsum(axis=1)


@program(lambda n: [normal(n)])
def running_sum(x):
    return np.cumsum(x * x)


@program(lambda n: [normal(n, dtype="f4")])
def peak(x):
    return np.abs(x).argmax()


@program(lambda n: [normal(*[root(n, 3)] * 3)])
def laplacian(u):
    c = u[1:-1, 1:-1, 1:-1]
    x = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
    y = u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return x + y + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * c


@program(lambda n: [square(n, "f4")])
def periodic(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


@program(lambda n: [normal(n // 16, 16)])
def gram(x):
    return x.T @ x


@program(lambda n: [normal(n // 32, 32, dtype="f4"), normal(32, 8, dtype="f4")])
def skinny(x, w):
    return np.maximum(x @ w, 0)


@program(lambda n: [normal(n // 9, 3, 3), normal(n // 9, 3, 3)])
def batched_3x3(a, b):
    return a @ b


@program(lambda n: [normal(max(n // 1024, 1), 32, 32, dtype="f4") for _ in range(2)])
def batched_32(a, b):
    return a @ b.swapaxes(1, 2)


@program(lambda n: [normal(root(n // 8), root(n // 8)) for _ in range(2)])
def square_product(a, b):
    return a.T @ b


@program(lambda n: [square(n), normal(root(n) + 1)])
def normal_equations(a, x):
    return a.T @ (a @ x)


@program(lambda n: [normal(n // 3, 3)])
def unit_vectors(v):
    return v / np.sqrt((v * v).sum(axis=1, keepdims=True))


@program(lambda n: [normal(n // 10, 10, dtype="f4")])
def short_rows(x):
    top = x.max(axis=1, keepdims=True)
    return np.log(np.exp(x - top).sum(axis=1)) + top[:, 0]


@program(lambda n: [normal(root(n // 8), 32, dtype="f4") for _ in range(2)])
def distances(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(axis=2))


@program(lambda n: [normal(max(n // 1024, 1), 4, 16, 16, dtype="f4")])
def channel_norm(x):
    mean = x.mean(axis=(0, 2, 3), keepdims=True)
    return (x - mean) / np.sqrt(x.var(axis=(0, 2, 3), keepdims=True) + 1e-5)


@program(lambda n: [random.integers(0, 2**31, n, dtype="u4")])
def integer_hash(h):
    h = (h ^ (h >> 16)) * np.uint32(0x45D9F3B)
    return ((h ^ (h >> 16)) % np.uint32(1000)).max()


@program(lambda n: [normal(n)])
def masked_mean(x):
    return x[x > 0].mean()


@program(lambda n: [normal(n)])
def keep_positive(x):
    return x[x > 0]


@program(lambda n: [normal(n)])
def smooth(x):
    out, level = np.empty_like(x), 0.0
    for i in range(len(x)):
        level = 0.9 * level + 0.1 * x[i]
        out[i] = level
    return out


@program(lambda n: [random.integers(0, 4, root(n)) for _ in range(2)])
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    table[0] = np.arange(len(b) + 1)
    table[:, 0] = np.arange(len(a) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, change)
    return table[-1, -1]


@program(lambda n: [normal(root(n, 2.5), root(n, 2.5)) + root(n) * np.eye(root(n, 2.5))])
def lu(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


SCALAR_LOOPS = {"smooth", "edit_distance", "lu"}  # JAX would unroll these


def compiled(system, function):
    if system == "irjit":
        import irjit

        return irjit.jit(function)
    if system == "numba":
        import numba

        return numba.njit(function)
    if system == "jax":
        import jax

        if function.__name__ in SCALAR_LOOPS:
            raise NotImplementedError
        return jax.jit(type(function)(function.__code__, {"np": jax.numpy}))
    return function


def measure(system, names, sizes):
    convert, wait = adapter(system)
    for name in names:
        function, make_args = PROGRAMS[name]
        for size in sizes:
            if system == "numpy" and name in SCALAR_LOOPS and size == "memory":
                continue
            args = make_args(ELEMENTS[size])
            given = map_arrays(convert, args) if system == "jax" else args
            try:
                timed = compiled(system, function)
                result = timed(*given)
            except Exception:
                if system == "irjit":
                    raise
                break
            seconds = seconds_per_call(timed, given, wait)
            if system == "irjit" and size != "memory":
                check(result, function(*args))
            print(json.dumps([f"{name}/{size}", seconds]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--systems", default="irjit,numpy,jax,numba")
    parser.add_argument("--sizes", default=",".join(ELEMENTS))
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        warnings.simplefilter("ignore")
        return measure(options.worker, options.names, options.sizes.split(","))
    times = {}
    for system in options.systems.split(","):
        python = sys.executable if system == "irjit" else options.peer_python
        command = [python, __file__, *sys.argv[1:], "--worker", system]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        times[system] = dict(map(json.loads, lines.splitlines()))
    print(f"{'us per call':28}" + "".join(f"{system:>11}" for system in times) + "  best/irjit")
    ratios = {}
    for row, seconds in times["irjit"].items():
        peers = [found[row] for name, found in times.items() if name != "irjit" and row in found]
        ratios[row] = min(peers, default=seconds) / seconds
        cells = (f"{found[row] * 1e6:.1f}" if row in found else "-" for found in times.values())
        print(f"{row:28}" + "".join(f"{cell:>11}" for cell in (*cells, f"{ratios[row]:.2f}x")))
    worst = min(ratios, key=ratios.get)
    mean = statistics.geometric_mean(ratios.values())
    print(
        f"{mean:.2f}x the best of the others (geometric mean), worst {worst} {ratios[worst]:.2f}x"
    )


if __name__ == "__main__":
    main()
