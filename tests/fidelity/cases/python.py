"""Ordinary Python around NumPy: control flow, builtins, containers, outside state, randomness."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from kit import *


@case(lambda: [f64(1, 2, 3), f64(-4, 0.5, 6)])
def fill_zeros_item_by_item(x):
    out, counts = np.zeros(3), np.zeros(3, dtype=int)
    for i in range(3):
        out[i] = x[i] * x[i - 1]
        counts[i] = x[i] * 1.5
    return out, counts


@case(lambda: [0.3, 1.2, np.float32(0.5)])
def array_from_computed_scalars(angle):
    c, s = np.cos(angle), np.sin(angle)
    return np.array([[c, -s], [s, c]])


@case(lambda: [ramp(3), ramp(3, dtype=int), [1.0, 2.0, 4.0], [1.0, 5.0, 4.0]])
def asarray_copies_only_when_it_must(x):
    x = np.asarray(x, dtype=np.float64)
    x[0] = 9
    return x


@case(lambda: [f64(2, 3.7), f64(9, -3.7), f64(-1, 0)], raises=ValueError)
def math_module(x):
    return math.sqrt(x[0]), math.floor(x[1]), math.atan2(x[1], x[0]) * math.pi


@case(lambda: [f64(1, -2.7, 3), f64(nan, 2.5, 1), f64(1, 3.5, nan)])
def builtins_on_elements(x):
    return max(x[0], x[2]), min(x), abs(x[1]), sum(x), float(x[0]), int(x[1]), round(x[1])


@case(lambda: [5, 20, 12])
def python_int_product_fills_63_bits(n):
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product % 1_000_003, product > 0


@case(lambda: [f64(3, 4), f64(0, 0), f64(0.3, 0.4), f64(nan, 1)])
def branch_on_data(x):
    length = np.sqrt((x * x).sum())
    if length > 1:
        return x / length
    elif length == 0:
        return x + 1
    return x * 2


@case(lambda: [f64(1, 2), f64(-1, -2), f64(1, -1)])
def branches_return_different_types(x):
    if x.sum() > 0:
        return x.astype(np.float32)
    if x.sum() < 0:
        return 0


@case(lambda: [(f64(1, 2, 3), i) for i in (1, 3, 10**9, 0)])
def short_circuit_guards_an_index(x, i):
    return x[i] if i < len(x) and x[i] > 1 else x[0]


@case(lambda: [f64(1), f64(1, 2)], raises=ValueError)
def truth_of_an_array_is_ambiguous(x):
    if x > 0:
        return x * 2
    return x * 3


@case(lambda: [f64(2, 9), f64(1, 1), f64(1e6, 0.5)])
def iterate_until_converged(a):
    root, steps = np.ones_like(a), 0
    while np.abs(root * root / a - 1).max() > 1e-9:
        root = 0.5 * (root + a / root)
        steps += 1
    return root, steps


@case(lambda: [f64(1, -1, 2, 3), f64(-1, 50, 2, 1), f64(-1, -1, -1, -1)])
def break_continue_and_else(x):
    total = 0.0
    for i, value in enumerate(x):
        if value < 0:
            continue
        if value > 10:
            break
        total += value
    else:
        i = -1
    return total, i


@case(lambda: [(f64(1, 3, 5, 7, 9), target) for target in (7.0, 1.0, 4.0)])
def early_return_from_a_loop(x, target):
    low, high = 0, len(x) - 1
    while low <= high:
        middle = (low + high) // 2
        if x[middle] == target:
            return middle
        if x[middle] < target:
            low = middle + 1
        else:
            high = middle - 1
    return -1


@case(lambda: [f64(1, 2), f64(1, -2), f64(3, 4)], raises=ValueError)
def raise_on_bad_data(p):
    if (p < 0).any():
        raise ValueError("weights must not be negative")
    return p / p.sum()


@case(lambda: [noise(200_000)])
def long_scalar_loop(x):
    out = np.empty_like(x)
    level = 0.0
    for i in range(len(x)):
        level = 0.99 * level + 0.01 * x[i]
        out[i] = level
    return out


@case(lambda: [(f32(1, 2), n) for n in (3, 0, 1)])
def accumulator_changes_type(x, n):
    total = 0
    for _ in range(n):
        total = total + x
    return total


@case(lambda: [(f64(1, 0), 5), (f64(0, 2), 8)])
def append_states_to_a_list(state, steps):
    path = [state]
    for _ in range(steps):
        state = state + 0.1 * np.array([state[1], -state[0]])
        path.append(state)
    return np.array(path)


def centre(x):
    x -= x.mean()


def scaled(x, by=2.0):
    return x * by


@case(lambda: [ramp(4)])
def helper_functions(x):
    centre(x)
    return scaled(x) + scaled(x, by=x.max())


@script
def keyword_and_default_arguments(t):
    def affine(x, scale=2.0, shift=0.0, *, axis=None):
        return (x * scale + shift).sum(axis=axis)

    f, x = t.jit(affine), ramp(2, 3)
    f(x)
    f(x, 3.0)
    f(x, shift=3.0)
    f(shift=1.0, scale=5.0, x=x)
    f(x, axis=0)
    f(x, axis=1)


@case(lambda: [({"w": ramp(2, 2), "b": 1.0}, ramp(2)), ({"b": 2.0, "w": noise(2, 2)}, ramp(2))])
def dict_in_and_out(params, x):
    params["last"] = params["w"] @ x + params["b"]
    return {"mean": params["last"].mean(), "parts": [x + 1, None]}


@dataclass
class Particle:
    position: np.ndarray
    velocity: np.ndarray
    age: float = 0.0


@case(lambda: [(Particle(ramp(3), noise(3)), 0.1), (Particle(noise(3), ramp(3), 2.0), 0.5)])
def dataclass_argument_is_updated(p, dt):
    p.position += dt * p.velocity
    p.velocity = p.velocity * 0.9
    p.age += dt


@script
def method_sees_changed_attributes(t):
    class Line:
        def __init__(self, slope):
            self.slope, self.offset = slope, ramp(3)

        @t.raw_jit
        def at(self, x):
            return self.slope * x + self.offset

    first, second, x = Line(2.0), Line(-1.0), ramp(3)
    t.record(first.at)(x)
    t.record(second.at)(x)
    first.slope = 7.0
    t.record(first.at)(x)
    first.offset[1] = 100
    t.record(first.at)(x)


GAIN = 2.0
TABLE = ramp(4)


def amplified(x):
    return x * GAIN


@script
def global_changed_between_calls(t):
    global GAIN

    def through_a_helper(x):
        return amplified(x) + 1

    f = t.jit(through_a_helper)
    for GAIN in (2.0, 2.0, 3.0, 3, f64(1, 2, 3)):
        f(ramp(3, dtype=int))


@script
def global_array_edited_in_place(t):
    def normalised(x):
        return x * TABLE / TABLE.sum()

    f = t.jit(normalised)
    for value in (0, 0, 10):
        TABLE[0] = value
        f(np.ones(4))


@script
def closure_changed_between_calls(t):
    kernel = f64(1, 2, 1)

    def weighted(x):
        return x[: len(kernel)] @ kernel

    f = t.jit(weighted)
    f(ramp(5))
    kernel[1] = -2
    f(ramp(5))
    kernel = f64(1, 1)
    f(ramp(5))


@script
def side_effects_happen_once_a_call(t):
    history, calls = [], 0

    def logged(x):
        nonlocal calls
        calls += 1
        history.append(x.sum())
        return x * calls

    f = t.jit(logged)
    for k in range(3):
        f(ramp(3) + k)
    return history, calls


@script(exact=True)
def global_random_stream(t):
    def jitter(x):
        return x + np.random.randn(3), np.random.randint(0, 100)

    f = t.jit(jitter)
    np.random.seed(5)
    f(ramp(3))
    f(ramp(3))
    np.random.seed(5)
    f(ramp(3))
    return np.random.rand()


@script(exact=True)
def generator_argument_advances(t):
    def dropout(x, rng):
        return np.where(rng.random(x.shape) < 0.5, 0.0, x)

    f, rng = t.jit(dropout), np.random.default_rng(1)
    for _ in range(3):
        f(ramp(16), rng)


@case(lambda: [(f64(-3, 0.5, 3), limit) for limit in (1.0, 2.0, 0.25, 2.5, 0.0)])
def float_argument_changes_every_call(x, limit):
    return np.clip(x * limit, -limit - 0.5, limit + 0.5)


@case(lambda: [f64(3, 1, 2, 1, 5, 6), f64(1, 1, 1, 1, 1, 1), f64(nan, 2, 1, 0, 4, 4)])
def tuples_compare_item_by_item(x):
    return min((value, -i) for i, value in enumerate(x)), (x[0], 1) <= (x[1], 1), [x[0]] < [x[1], 0]


@case(
    lambda: [i64(1, 6, 8, 1, 1, 6), i64(8, 7, 1, 1, 1, 1), i64(7, 1, 1, 1, 1, 1)], raises=KeyError
)
def table_looked_up_by_data(numbers):
    masses = {1: 1.008, 6: 12.011, 8: 15.999}
    return masses[int(numbers[0])], sum(masses.get(n, 0.0) for n in numbers)


@case(lambda: [f64(1, 2, -1, 3, 4, 5), f64(-1, 2, 1, 3, 4, 5)])
def take_while_positive(x):
    return list(itertools.takewhile(lambda value: value > 0, x))


@case(lambda: [noise(12, 3), noise(12, 3, seed=1)])
def counts_and_buckets_chosen_by_data(x):
    counts, buckets = {0: 0, 1: 0, 2: 0}, [[], [], []]
    for row in x:
        counts[row.argmax()] += 1
        buckets[row.argmax()].append(row.max())
    return counts, buckets


@case(lambda: [noise(12), noise(12, seed=1)])
def insert_into_a_list_of_varying_length(x):
    recent = []
    for value in x:
        if value > 0:
            recent.insert(-1, value)
    return recent


@case(lambda: [f64(1, 2), f64(-1, 2)], raises=RuntimeError)
def message_holds_an_array(x):
    if x[0] < 0:
        raise RuntimeError(f"negative: {x}")
    return x * 2


@case(lambda: [ramp(5)], raises=TypeError)
def write_before_a_failing_library_call(x):
    x[0] = 7
    return np.polyfit(x, x[:3], 1)


@case(lambda: [f64(1, 2), f64(-1, 2)])
def exception_carries_a_value(x):
    try:
        if x[0] < 0:
            raise ValueError("negative", x[0])
    except ValueError as error:
        return error.args[1] * 2
    return x[1]
