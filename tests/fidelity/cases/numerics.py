"""Promotion, integer and floating-point edge values, and algebra that is unsafe to simplify."""

import numpy as np
from kit import *


@case(
    lambda: [(f32(1, 2, 3), s) for s in (0.1, 3, np.float64(0.1), np.array(0.1), np.float32(0.1))]
)
def python_scalars_are_weak(x, s):
    return x * s + 1


@case(lambda: [(i8(1, -2, 3), k) for k in (1, 1.0, True)])
def equal_scalars_of_different_type(x, k):
    return x * k, k + k


@case(lambda: [(u8(0, 100, 250), k) for k in (10, 300, -1, 255)], raises=OverflowError)
def python_int_must_fit_the_dtype(pixels, k):
    return pixels + k


@case(
    lambda: [
        (i8(-7, 100), u8(200, 3)),
        (i64(-7, 9), u64(5, 3)),
        (i32(7, 9), f32(2, 3)),
        (i16(7, 9), f32(2, 3)),
    ]
)
def mixed_dtypes_promote(a, b):
    return a + b, a / b, np.where(a > 0, a, b)


@case(lambda: [(wide(u8(200, 10, 255)), wide(u8(100, 20, 255)))])
def uint8_wraps_at_each_step(a, b):
    return (a + b) // 2, a - b, (a * b) >> 4


@case(lambda: [wide(i8(100, 127, -3)), wide(u8(255, 200)), wide(bools(1, 0, 1))])
def small_integers_widen_in_sums(x):
    return x.sum(), np.cumsum(x), x.max(), x.mean()


@case(
    lambda: [wide(i64(2**63 - 1, -(2**63), 3037000500, 5)), wide(i32(2**31 - 1, -(2**31), 46341))]
)
def signed_overflow_wraps(x):
    return x + 1 > x, x * x, np.abs(x), x * 2 // 2


@case(
    lambda: [
        (wide(i64(-7, 7, -7, 7, 0)), wide(i64(2, -2, -2, 2, -3))),
        (f64(-7.5, 7.5, 1, 6), f64(2, -2, 0.1, 0.2)),
    ]
)
def floor_division_of_negatives(a, b):
    return a // b, a % b, a // 4, a % 8, np.fmod(a, b)


@case(lambda: [(i64(6, -6, 0), i64(3, 2, 1)), (i64(6, -6, 0), i64(0, 0, 0))])
def integer_division_by_zero(a, b):
    return a // b, a % b, a / b


@case(lambda: [(i32(-(2**31), 9), i32(-1, -1)), (i64(-(2**63), 9), i64(-1, -1))])
def smallest_integer_over_minus_one(a, b):
    return a // b, a % b


@case(lambda: [(wide(i32(1, -8, 5, -1)), wide(i32(31, 32, 40, 3))), (u8(255, 1), u8(8, 7))])
def shift_by_the_width_or_more(x, n):
    return x << n, x >> n


@case(lambda: [u64(0, 1, 2**63 + 5, 2**64 - 1)])
def uint64_hash(h):
    h = (h ^ (h >> 29)) * 0xD6E8FEB86659FD93
    return h + 1, h % 1000


@case(lambda: [(f64(1, -1, 0, 2), f64(0, 0, 0, -0.0))])
def float_division_by_zero(a, b):
    return a / b, a // b, a % b, a[0] / b[0]


@case(lambda: [(1.0, 4.0), (1.0, 0.0), (np.float64(1), 0.0), (7, 0)], raises=ZeroDivisionError)
def python_division_by_zero_raises(a, b):
    return a / b


@case(lambda: [np.where(ramp(131) == k, nan, noise(131)) for k in (-1, 0, 70, 130)])
def nan_wins_max_and_argmax(x):
    return x.max(), x.min(), np.argmax(x), np.nanmax(x)


@case(lambda: [(wide(f64(nan, 1, -inf, 2, nan)), wide(f64(1, nan, 3, inf, nan)))])
def maximum_and_fmax_differ_on_nan(a, b):
    return np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), np.maximum(a, 0)


@case(lambda: [wide(f64(3, nan, -inf, 0, inf, -2, -nan))])
def nan_sorts_last(x):
    return np.sort(x), np.argsort(x, kind="stable"), np.median(x)


@case(lambda: [wide(f64(nan, -inf, inf, -0.0, 0.5, -3))])
def nan_through_sign_clip_and_comparison(x):
    return np.sign(x), np.clip(x, -1, 1), np.where(x < 0, -1.0, 1.0), ~(x >= 0), x != x


@case(lambda: [wide(f64(0.0, -0.0, 2, -2))], exact=True)
def signed_zero_survives(x):
    return x + 0.0, 0.0 - x, -x, x * 0.0, 1 / x, np.abs(x)


@case(lambda: [np.full(20_000_000, 0.1, np.float32), np.abs(noise(3_000_001, dtype=np.float32))])
def long_float32_sum(x):
    return x.sum(), x.mean(), (x * x).sum()


@case(lambda: [noise(1_000_000, dtype=np.float32) + 100, noise(1000) + 1e4])
def variance_with_a_large_mean(x):
    return x.var(), x.std()


@case(lambda: [wide(f64(1e6, 1e10, 1e22, -1e300, inf)), wide(f32(1e5, 1e9, 3e38))])
def sine_of_huge_arguments(x):
    return np.sin(x), np.cos(x)


@case(
    lambda: [
        (wide(f64(0, -8, -2, nan, 1, 0, -1, -0.0)), wide(f64(0, 1 / 3, 3, 0, nan, -1, inf, -3)))
    ]
)
def power_edge_values(x, p):
    return x**p, np.log(x**p), x**0, x**-1


@case(lambda: [(i64(2, 3, 10), p) for p in (2, 39, -2.0, -1)], raises=ValueError)
def integer_powers(x, p):
    return x**p


@case(
    lambda: [wide(f64(0.5, 1.5, 2.5, -0.5, -1.5, 0.49999999999999994, 2.0**52 + 1, 1e300))],
    exact=True,
)
def halves_round_to_even(x):
    return np.round(x), np.rint(x), np.floor(x), np.ceil(x), np.trunc(x)


@case(lambda: [(f64(-1.9, 1.9, 0.1, 16777217), i64(300, -1, 256, 2**40))], exact=True)
def casts_lose_what_they_should(x, n):
    return (
        x.astype(np.int32),
        x.astype(np.float32).astype(np.float64),
        n.astype(np.uint8),
        n.astype(bool),
    )


@case(lambda: [wide(f16(2048, 300, 0.1, 6e-8))], exact=True)
def float16_rounds_at_each_step(x):
    return x + 1 + 1, x * x / x, x * 0.1


@case(
    lambda: [
        (c128(3e200 + 4e200j, 1 - 2j), c128(1e200 + 1e200j, 3j)),
        (c64(3e30 + 4e30j, 1j), c64(2e30j, 2)),
    ]
)
def complex_values_do_not_overflow_early(a, b):
    return np.abs(a), a / b, a.conj() * 0.5


@case(lambda: [(wide(bools(1, 1, 0, 0)), wide(bools(1, 0, 1, 0)))])
def boolean_arithmetic(a, b):
    return a + b, a * b, ~a, a + 1, (a + b).sum(), a / 2


@case(lambda: [wide(f64(nan, inf, 0, -3))])
def identities_that_fail_on_nan(x):
    return x * 0, x - x, x / x, x * (x < 0)


@case(lambda: [(f64(1e16, 1e100, 1), f64(1, 3, 1e-17)), (f32(1e8, 1), f32(1, 1e-8))], exact=True)
def addition_is_not_associative(a, b):
    return (a + b) - a, (b + 1e16) - 1e16


@case(
    lambda: [(noise(131), noise(131)), (noise(131, dtype=np.float32), noise(131, dtype=np.float32))]
)
def equal_products_cancel_exactly(hypotenuse, side):
    return np.sqrt(hypotenuse * hypotenuse - side * side)


@case(lambda: [wide(f64(5e-324, 1e-310, 3e-308)), wide(f32(1e-45, 1e-40))])
def subnormals_are_not_zero(x):
    return x > 0, np.log(x), np.sqrt(x), x + x


@case(lambda: [wide(f64(-1e200, -800, -1, 0, 30, 800, 1e200)), wide(f32(-200, -1, 0, 100, 3e38))])
def overflow_and_saturation(x):
    return np.log(np.exp(x)), np.sqrt(x * x), 1 / (1 + np.exp(-x)), np.tanh(x)


@case(lambda: [i8(-128, -27, 0, 8, 127), u8(0, 8, 255)])
def small_integers_through_ufuncs(x):
    return np.clip(x, -500, 500), np.square(x), np.cbrt(x), x < 1000


@case(lambda: [f64(1, 2), f32(1, 2)])
def python_complex_takes_a_float64_as_a_float(x):
    return 1j * x[0], x[0] * 1j, (1 + 1j) / x[1], 1j == x[0], x.astype(np.float32) * (1j + x[0])
