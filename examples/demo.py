"""Compile a row softmax, check it against NumPy, time both and show what the compiler made."""

import time
import timeit

import numpy as np

import irjit


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def milliseconds(function, x):
    return min(timeit.repeat(lambda: function(x), number=5, repeat=7)) / 5 * 1e3


def main():
    x = np.random.default_rng(0).standard_normal((2048, 1000), dtype=np.float32)
    compiled = irjit.jit(softmax)

    start = time.perf_counter()
    result = compiled(x)
    first_call = time.perf_counter() - start
    np.testing.assert_allclose(result, softmax(x), rtol=1e-5, strict=True)

    trace = compiled.trace(x)
    print(f"The traced graph:\n\n{trace.graph}\n")
    print(f"After the passes:\n\n{trace.optimized}\n")
    print(f"What runs:\n\n{trace.explain()}\n")

    plain, fast = milliseconds(softmax, x), milliseconds(compiled, x)
    print(f"The result matches NumPy's. The first call took {first_call:.2f} s, with compiling.")
    print(f"NumPy {plain:.2f} ms, irjit {fast:.2f} ms: {plain / fast:.1f}x")


if __name__ == "__main__":
    main()
