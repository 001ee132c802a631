"""Fits the polynomials behind irjit's math functions, and writes them to `coefficients.py`.

Run `python tools/fit_coefficients.py`. Each polynomial gets the fewest terms that meet its
tolerance. Coefficients are rounded one at a time, and the later ones make up for each rounding.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 70
OUTPUT = Path(__file__).parents[1] / "irjit/codegen/scalar/coefficients.py"
POINTS = 240
MOST_TERMS = 36
LAWSON_STEPS = 60
TWO_OVER_PI_PLACES = 1168


class Fit(NamedTuple):
    """`sample(x)` gives the polynomial's value at `x`, and the weight of an error in it."""

    name: str
    meaning: str
    low: float
    high: float
    sample: Callable
    tolerance: float = 0.2  # of the weighted error, in half ULPs of 1


def relative(value):
    return value, 1 / value


def series(function, leading=(), power=1):
    """For `function(x) = leading terms + x**len(leading) P(x**power)`, to relative accuracy."""

    def sample(z):
        x = mp.sqrt(z) if power == 2 else z
        factor, value = x ** len(leading), function(x)
        return (value - sum(c * x**k for k, c in enumerate(leading))) / factor, factor / value

    return sample


def odd(function):
    return series(function, (0, 1, 0), power=2)


def log_tail(s):
    return 2 * mp.atanh(s)


def erfc_root(t):
    root = mp.root(mp.erfc(t + 1), 4)
    return root, 4 * root**3 * (1 + (t / 4.5) ** 16)  # so that erf ends on exactly 1


def on_half_line(function, pivot):
    """For `function(x) = 1 + w P(w - 1/2)`, where `w = x / (x + pivot)`."""

    def sample(t):
        w = t + 0.5
        value = function(pivot * w / (1 - w))
        return (value - 1) / w, w / value

    return sample


def scaled_erfc(x):
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return relative(mp.erfinv(x) / x)


def lgamma_ratio(t):
    x = 1.5 * (1 + t) / (1 - t)
    return relative(mp.loggamma(x) / ((x - 1) * (x - 2)))


def stirling(z):
    x = 1 / mp.sqrt(z)
    value = mp.loggamma(x)
    rest = value - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
    return rest * x, 1 / (x * value)


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def digamma_ratio(t):
    x = 1.5 * (1 + t) / (1 - t)
    return relative(mp.digamma(x) / (x - DIGAMMA_ROOT))


def digamma_tail(z):
    x = 1 / mp.sqrt(z)
    return (mp.digamma(x) - mp.log(x) + 0.5 / x) / z, z / mp.digamma(x)


def trigamma_ratio(t):
    w = t + 0.5
    x = 3 * w / (1 - w)
    return (mp.psi(1, x + 1) * (x + 0.5) - 1) / (1 - w), (1 - w) / ((x + 0.5) * mp.psi(1, x))


def fits(double):
    half_ln2, quadrant = 0.3467, 0.7855**2 if double else 0.797**2
    erfc_end, erf_end, erfinv_end = (27.3, 6, 6.01) if double else (10.1, 4, 4)
    # fmt: off
    return [
        Fit("EXP", "exp(r) = 1 + r P(r)", -half_ln2, half_ln2, series(mp.exp, (1,))),
        Fit("EXP2", "2**r = 1 + r P(r)", -0.5, 0.5, series(lambda r: 2**r, (1,))),
        Fit("EXPM1", "expm1(r) = r + r**2 P(r)", -half_ln2, half_ln2, series(mp.expm1, (0, 1)),
            0.3),
        Fit("TANH", "tanh(r) = r + r**3 P(r**2)", 0, 0.55**2, odd(mp.tanh), 0.7),
        Fit("LOG", "2 atanh(s) = 2 s + s**3 P(s**2)", 0, 0.04, series(log_tail, (0, 2, 0), 2), 0.3),
        Fit("FINE_LOG", "2 atanh(s) = 2 s + 2/3 s**3 + s**5 P(s**2)", 0, 0.04,
            series(log_tail, (0, 2, 0, mp.mpf(2) / 3, 0), 2), 3e-4 if double else 2e-3),
        Fit("CBRT", "cbrt(y) = P(y), to three digits", 0.75, 6, lambda y: relative(mp.cbrt(y)),
            2e-3 * 2.0 ** (53 if double else 24)),
        Fit("SIN", "sin(r) = r + r**3 P(r**2)", 0, quadrant, odd(mp.sin)),
        Fit("COS", "cos(r) = 1 + r**2 P(r**2)", 0, quadrant, series(mp.cos, (1, 0), 2)),
        Fit("TAN", "tan(r) = r + r**3 P(r**2)", 0, quadrant, odd(mp.tan)),
        Fit("ASIN", "asin(r) = r + r**3 P(r**2)", 0, 0.25, odd(mp.asin)),
        Fit("ATAN", "atan(r) = r + r**3 P(r**2)", 0, 0.25, odd(mp.atan)),
        Fit("ERF", "erf(x) = x + x P(x**2)", 0, 1,
            lambda z: (mp.erf(x := mp.sqrt(z)) / x - 1, x / mp.erf(x)), 0.4),
        Fit("ERFC_ROOT", "erfc(x) = P(x - 1)**4", 0, erf_end - 1, erfc_root, 0.3),
        Fit("ERFC", "(1 + 2 x) exp(x**2) erfc(x) = 1 + w P(w - 1/2), w = x / (x + 3)",
            -0.5, erfc_end / (erfc_end + 3) - 0.5, on_half_line(scaled_erfc, 3), 0.3),
        Fit("ERFINV", "erfinv(x) = x P(w - 2), w = -log(1 - x**2)", -2, 4.25,
            lambda t: erfinv_ratio(t + 2), 0.4),
        Fit("ERFINV_TAIL", "erfinv(x) = x P(sqrt(w) - 3.5)", -1, erfinv_end - 3.5,
            lambda t: erfinv_ratio((t + 3.5) ** 2), 0.4),
        Fit("LGAMMA", "lgamma(x) = (x - 1) (x - 2) P((x - 1.5) / (x + 1.5))", -0.5, 2.5 / 5.5,
            lgamma_ratio, 0.3),
        Fit("STIRLING", "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x**2) / x",
            0, 1 / 16, stirling),
        Fit("DIGAMMA", "digamma(x) = (x - root) P((x - 1.5) / (x + 1.5))", -0.5, 2.5 / 5.5,
            digamma_ratio, 0.3),
        Fit("DIGAMMA_TAIL", "digamma(x) = log(x) - 1 / (2 x) + P(1 / x**2) / x**2", 0, 1 / 16,
            digamma_tail),
        Fit("TRIGAMMA", "(x + 1/2) trigamma(x + 1) = 1 + v P(1/2 - v), v = 3 / (x + 3)", -0.5, 0.5,
            trigamma_ratio, 0.3),
    ]
    # fmt: on


def orthonormalise(columns):
    """Yields the columns of Q, with the diagonal of R."""
    basis = []
    for column in columns:
        for earlier in basis:
            column = column - earlier * mp.fdot(earlier, column)
        length = mp.sqrt(mp.fdot(column, column))
        basis.append(column / length)
        yield basis[-1], length


def minimax(basis, target):
    """The mix of orthonormal columns whose largest error is least, and that error."""
    mix = np.array([mp.fdot(column, target) for column in basis])
    # What least squares leaves is small, so float64 is enough for Lawson's reweighting.
    rest = (target - mix @ np.array(basis)).astype(float)
    matrix, weights = np.array(basis, float).T, np.ones(len(rest))
    for _ in range(LAWSON_STEPS):
        root = np.sqrt(weights)
        change = np.linalg.lstsq(matrix * root[:, None], rest * root)[0]
        errors = np.abs(rest - matrix @ change)
        weights = weights * errors / (weights @ errors) + 1e-12
    return mix + change, errors.max()


def solve(fit, dtype):
    angles = [mp.pi * (k + 0.5) / POINTS for k in range(POINTS)]
    grid = np.array([fit.low + (fit.high - fit.low) * (1 - mp.cos(a)) / 2 for a in angles])
    values, weights = map(np.array, zip(*map(fit.sample, grid)))
    weights = weights / float(np.finfo(dtype).epsneg)
    target, columns = values * weights, [weights * grid**k for k in range(MOST_TERMS)]
    basis = []
    for column, _ in orthonormalise(columns):
        basis.append(column)
        if minimax(basis, target)[1] <= fit.tolerance:
            break
    columns = columns[: len(basis)]
    basis, lengths = zip(*orthonormalise(columns[::-1]))
    coefficients = []
    for power, column in enumerate(columns):
        last = len(columns) - 1 - power
        coefficients.append(dtype(minimax(basis[: last + 1], target)[0][-1] / lengths[last]))
        target = target - column * float(coefficients[-1])
    print(f"{fit.name} {dtype.__name__}: {len(columns)} terms, error {float(max(abs(target))):.2g}")
    return coefficients


def rows(items, per_row, indent):
    chunks = (items[k : k + per_row] for k in range(0, len(items), per_row))
    return "\n".join(" " * indent + " ".join(chunk) for chunk in chunks)


def main():
    lines = [
        '"""Written by tools/fit_coefficients.py. Each polynomial has its constant term first."""',
        "\nfrom fractions import Fraction\n\n# fmt: off",
    ]
    numbers = {"PI": mp.pi, "LN2": mp.ln2, "LN10": mp.ln10, "DIGAMMA_ROOT": DIGAMMA_ROOT}
    lines += [f'{name} = Fraction("{mp.nstr(+x, 60)}")' for name, x in numbers.items()]
    with mp.workprec(TWO_OVER_PI_PLACES + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_PLACES)):x}"
    words = [f'"{digits[k : k + 80]}"' for k in range(0, len(digits), 80)]
    lines += [f"TWO_OVER_PI_PLACES = {TWO_OVER_PI_PLACES}", "TWO_OVER_PI = int("]
    lines += [rows(words, 1, 4) + ", 16", ")"]
    for single, double in zip(fits(double=False), fits(double=True)):
        lines += [f"\n# {double.meaning}", f"{double.name} = {{"]
        for fit, dtype, per_row in ((single, np.float32, 5), (double, np.float64, 3)):
            terms = [f"{c!s}," for c in solve(fit, dtype)]
            lines += [f"    {np.finfo(dtype).bits}: (", rows(terms, per_row, 8), "    ),"]
        lines.append("}")
    OUTPUT.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
