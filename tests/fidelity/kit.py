"""What case files import: three decorators that make a case, and a few input makers.

Every decorator takes `raises` (the exception that NumPy raises in at least one of the calls)
and `exact` (floats must be equal, sign of zero included, instead of close).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

nan, inf = float("nan"), float("inf")


@dataclass
class Case:
    drive: Callable
    raises: type | tuple = ()
    exact: bool = False


def script(drive=None, **options):
    """A case that makes its own calls. `drive(t)` runs once plain and once compiled.

    t.jit(f)      compiles f and records every call (a call that raises returns None)
    t.record(f)   only records;  t.raw_jit(f) only compiles
    t.grad, t.hessian, t.jvp, t.vmap, t.scan   the transformations, with JAX's signatures
    Whatever `drive` returns is compared too.
    """
    return Case(drive, **options) if drive else lambda drive: Case(drive, **options)


def each(calls):
    return [args if isinstance(args, tuple) else (args,) for args in calls()]


def case(calls, **options):
    """The decorated function is compiled once and called on each entry of `calls()`.

    The list is gone through twice, on fresh inputs, so that cached code is checked too.
    """

    def decorate(f):
        def drive(t):
            compiled = t.jit(f)
            for args in each(calls) + each(calls):
                compiled(*args)

        return Case(drive, **options)

    return decorate


def derivative(calls, kind="grad", argnums=0, expect=None, **options):
    """`grad` or `hessian` of the decorated function, alone and under jit.

    The oracle is finite differences, or `expect()`, a list with one entry for each call.
    """

    def decorate(f):
        def drive(t):
            for wrap in (t.record, t.jit):
                if expect and t.is_oracle:
                    answers = iter(expect())
                    d = t.record(lambda *args: next(answers))
                else:
                    d = wrap(getattr(t, kind)(f, argnums=argnums))
                for args in each(calls):
                    d(*args)

        return Case(drive, **options)

    return decorate


def _vector(dtype):
    return lambda *values: np.array(values, dtype)


f16, f32, f64, c64, c128 = map(_vector, ["f2", "f4", "f8", "c8", "c16"])
i8, i16, i32, i64 = map(_vector, ["i1", "i2", "i4", "i8"])
u8, u16, u32, u64, bools = map(_vector, ["u1", "u2", "u4", "u8", "?"])


def noise(*shape, seed=0, dtype=float):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def ramp(*shape, dtype=float):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)


def wide(x):
    """Repeat x to an odd length that reaches both a vectorised loop and its remainder."""
    return np.resize(x, 131)


def spd(n, seed=0):
    a = noise(n, n, seed=seed)
    return a @ a.T + n * np.eye(n)


def frozen(x):
    x.flags.writeable = False
    return x


def unaligned(x):
    y = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    y[...] = x
    return y
