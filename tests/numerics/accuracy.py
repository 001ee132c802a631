"""Where to sample each math function, and how far a result lies from the exact one."""

import mpmath
import numpy as np

from irjit.ir import elementwise as ew

EVERYWHERE, POSITIVE, UNIT = (-np.inf, np.inf), (0, np.inf), (-1, 1)
# The exact function, the bound in ULPs, and the intervals to sample.
FUNCTIONS = {
    ew.EXP: (mpmath.exp, 2, [(-750, 712), (-105, 90), UNIT]),
    ew.EXP2: (lambda x: 2**x, 2, [(-1080, 1025), (-151, 129), UNIT]),
    ew.EXPM1: (mpmath.expm1, 2, [(-50, 712), (-20, 90), UNIT]),
    ew.SINH: (mpmath.sinh, 2, [(-712, 712), (-90, 90), (-2, 2)]),
    ew.COSH: (mpmath.cosh, 2, [(-712, 712), (-90, 90), (-2, 2)]),
    ew.TANH: (mpmath.tanh, 2, [(-25, 25), UNIT]),
    ew.LOG: (mpmath.log, 2, [POSITIVE, (0.3, 3)]),
    ew.LOG2: (lambda x: mpmath.log(x, 2), 2, [POSITIVE, (0.3, 3)]),
    ew.LOG10: (mpmath.log10, 2, [POSITIVE, (0.3, 3)]),
    ew.LOG1P: (mpmath.log1p, 2, [POSITIVE, (-1, 2)]),
    ew.ASINH: (mpmath.asinh, 2, [EVERYWHERE, (-3, 3)]),
    ew.ACOSH: (mpmath.acosh, 2, [(1, np.inf), (1, 3)]),
    ew.ATANH: (mpmath.atanh, 2, [UNIT]),
    ew.CBRT: (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), 2, [EVERYWHERE, (-9, 9)]),
    ew.SIN: (mpmath.sin, 2, [EVERYWHERE, (-10, 10), (0, 3e5), (0, 1e12)]),
    ew.COS: (mpmath.cos, 2, [EVERYWHERE, (-10, 10), (0, 3e5), (0, 1e12)]),
    ew.TAN: (mpmath.tan, 2, [EVERYWHERE, (-10, 10), (0, 3e5), (0, 1e12)]),
    ew.ASIN: (mpmath.asin, 2, [UNIT]),
    ew.ACOS: (mpmath.acos, 2, [UNIT]),
    ew.ATAN: (mpmath.atan, 2, [EVERYWHERE, (-3, 3)]),
    ew.ERF: (mpmath.erf, 2, [(-7, 7), (0, 2)]),
    ew.ERFC: (mpmath.erfc, 4, [(-7, 28), (0, 3)]),
    ew.ERFINV: (mpmath.erfinv, 4, [UNIT]),
    ew.LGAMMA: (lambda x: mpmath.loggamma(x).real, 4, [POSITIVE, (0, 3), (3, 12)]),
    ew.DIGAMMA: (mpmath.digamma, 4, [POSITIVE, (0, 6)]),
    ew.TRIGAMMA: (lambda x: mpmath.psi(1, x), 4, [POSITIVE, (0, 6)]),
}
SLOW_ORACLES = (ew.ERFINV, ew.TRIGAMMA)


def sample(interval, dtype, count, seed=0):
    """Points spread evenly, points of every magnitude, and points that crowd towards the ends."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    low, high = np.clip(interval, -float(info.max) / 2, float(info.max) / 2)
    sizes = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count // 2)
    gaps = 2 ** -rng.uniform(0, info.nmant + 1, count // 8)
    points = [rng.uniform(low, high, count), sizes * rng.choice([-1, 1], len(sizes))]
    x = np.concatenate([*points, low + gaps, high - gaps]).astype(dtype)
    return x[(interval[0] < x) & (x < interval[1])]


def exactly(function, *operands):
    """The true values, each as a float64 and what that misses in ULPs of the operands' dtype."""
    info = np.finfo(operands[0].dtype)
    with mpmath.workprec(120):
        values = [function(*map(mpmath.mpf, row)) for row in zip(*(x.tolist() for x in operands))]
        nearest = np.array(values, float)
        size = np.clip(np.abs(nearest), info.tiny, info.max)
        ulp = np.ldexp(1.0, np.frexp(size)[1] - info.nmant - 1)
        missed = [(value - near) / unit for value, near, unit in zip(values, nearest, ulp)]
    return nearest, np.array(missed, float), ulp


def ulp_errors(actual, exact):
    nearest, missed, ulp = exact
    overflowed = np.isinf(actual) & (actual == nearest.astype(actual.dtype))
    return np.where(overflowed, 0, np.abs((actual - nearest) / ulp - missed))


def sample_plane(dtype, count):
    x = np.concatenate([sample(EVERYWHERE, dtype, count), sample((-3, 3), dtype, count)])
    ratios = np.random.default_rng(1).uniform(-1.9, 1.9, len(x))
    y = np.where(np.arange(len(x)) % 4, x * ratios, x[::-1]).astype(dtype)
    usable = np.isfinite(y) & (y != 0)
    return y[usable], x[usable]


def sample_powers(dtype, count):
    """Bases and exponents whose powers span the whole range, and go a little past it."""
    x = np.concatenate([sample(POSITIVE, dtype, count), sample((0.5, 2), dtype, count)])
    reach = 1.1 * np.log(np.finfo(dtype).max)
    y = np.random.default_rng(1).uniform(-reach, reach, len(x)) / np.log(x.astype(float))
    return x, y.astype(dtype)
