"""Each function has the same outcome, plain and compiled, on each of the arguments above it."""

import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types
from typing import NamedTuple

import numpy as np
import pytest
from reference import reference_jit
from whole_calls import assert_same, noise

CASES = {}
X, Y = np.array([1.0, -2.0, 3.0, 0.5, -4.0, 6.0, 2.0]), np.arange(7.0)
SIGNS = [(X,), (-X,), (0 * X,)]
TRIPS = [(X, n) for n in (6, 0, 1, 2, 7, 9)]


def on(*calls):
    def register(function):
        CASES[function.__name__] = function, calls
        return function

    return register


# Loops and branches


@on(*TRIPS)
def loop_variables_outlive_the_loop(x, n):
    for i in range(n):
        last = x[i] * x
    return i, last


@on(*[(X, a, b, c) for a, b, c in [(0, 7, 1), (6, -1, -2), (1, 6, 3), (5, 2, 1), (0, 3, 0)]])
def range_with_any_step(x, start, stop, step):
    total = 0
    for i in range(start, stop, step):
        total = 2 * total + x[i]
    return total, len(range(start, stop, step))


@on((X, Y), (X[:5], Y), (X[:0], Y))
def enumerate_zip_and_reversed(x, y):
    out = np.zeros(9)
    for i, (a, b) in enumerate(zip(reversed(x), y), start=2):
        out[i] = a * b
    return out


@on((noise(6, 6),), (-np.ones((6, 6)),))
def return_from_nested_loops(a):
    for i in range(6):
        for j in range(6):
            if a[i, j] > 1:
                return i, j
            if a[i, j] < -0.9:
                break
        else:
            a[i] = 0
    return None


@on((noise(5, 6),), (-np.ones((5, 6)),))
def break_out_of_ndindex(a):
    for index in np.ndindex(a.shape):
        if a[index] > 1:
            break
        a[index] += 1
    return index


@on(*SIGNS)
def while_with_continue_and_else(x):
    i, status = 0, "running"
    while (i := i + 1) < len(x):
        if x[i] < 0:
            continue
        if x[i] > 5:
            status = "large"
            break
        x[i] += 1
    else:
        status = "done"
    return status, i


@on(*SIGNS)
def none_until_found(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value < best):
            best = value
    return best, isinstance(best, float), type(best) is np.float64


@on(*SIGNS)
def short_circuits_give_their_operands(x):
    return x[0] > 0 and x[1], x[0] or "zero", 0 < x[0] < x[2] <= 3, not x[1]


@on(*TRIPS)
def python_float_becomes_numpy_float(x, n):
    total = 0.0
    for i in range(min(n, 7)):
        if x[i] > 2:
            total += x[i]
    return total, total * 2, np.float32(2) * total, math.sqrt(total), 1 / (total + 1), [total]


@on(*TRIPS)
def array_grows_in_a_loop(x, n):
    grown = x[:1].copy()
    for i in range(n):
        grown = np.append(grown, grown[-1] + i)
    return grown


@on(*TRIPS)
def result_is_the_argument_after_no_trips(x, n):
    for _ in range(n):
        x = x + 1
    return x


@on(*TRIPS)
def first_trip_writes_to_the_argument(x, n):
    for _ in range(n):
        x[0] += 1
        x = x * 2
    return x


@on(*TRIPS)
def swapped_argument_is_written(x, n):
    y = np.zeros(7)
    for i in range(n):
        y[1:] = x[:-1] + i
        x, y = y, x
    return x, y


@on(*SIGNS)
def write_through_either_of_two_arrays(x):
    a, b = x.copy(), -x
    target = a if x[0] > 0 else b
    target[1] = 50
    b[2] = 60
    return a, b, target + 0


@on((noise(6, 3),))
def view_carried_to_the_next_trip(a):
    previous = a[0]
    for row in a[1:]:
        previous += 1
        row += previous
        previous = row
    return previous


@on(*TRIPS)
def appended_array_is_then_changed(x, n):
    seen = []
    for _ in range(6):
        x += n
        seen.append(x)
    return np.array(seen)


@on(*SIGNS)
def filtered_lists(x):
    kept = [v for v in x if v > 0]
    pairs = [(i, v) for i, v in enumerate(x) if v < 0]
    return kept, len(kept), sum(kept), np.array(kept), pairs, kept[::-1], bool(pairs)


@on(*TRIPS)
def list_of_mixed_numbers(x, n):
    values = [0]
    for i in range(min(n, 7)):
        values.append(values[-1] + x[i])
    return values, np.array(values), max(values)


@on(*TRIPS)
def concatenated_pieces(x, n):
    pieces = [x]
    for i in range(n):
        pieces.append(x * i)
    return np.concatenate(pieces), np.vstack(pieces), np.mean(pieces, axis=0)


@on(([noise(2, 3), noise(3, 4), noise(4, 4), noise(4, 1), noise(1, 2), noise(2, 2)], noise(2)))
def loop_indexes_a_list_of_layers(layers, x):
    for k in range(len(layers)):
        x = np.tanh(x @ layers[k])
    return x


@on((noise(2, 2, 2, 2, 2, 2),))
def loop_index_is_an_axis(a):
    for axis in range(a.ndim):
        a = np.cumsum(a, axis)
    return a


@on(*SIGNS)
def table_of_python_numbers(x):
    return [1.5, 2, 7][int(x[0])], (10, 20, 30)[x.argmax() % 3], ["a", "b"][int(x[0] > 0)]


@on((5,), (3,), (9,))
def recursion_on_an_argument(n):
    def fibonacci(k):
        return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)

    return fibonacci(n)


# Errors


@on((X, 2), (X, 9), (X, -9))
def caught_index_error(x, i):
    try:
        x[0] = 5
        value = x[i]
        x[1] = 6
    except IndexError:
        value = -1
    else:
        x[2] = 7
    finally:
        x[3] += 1
    return value


def checked_root(value):
    if value < 0:
        raise ValueError(f"{value} is negative")
    return math.sqrt(value)


@on(*SIGNS)
def error_caught_in_a_loop(x):
    total, failures = 0.0, 0
    for value in x:
        try:
            total += 1 + checked_root(value) / float(value)
        except ZeroDivisionError:
            break
        except ValueError as error:
            print(error)
            failures += 1
    return total, failures


@on((np.eye(2),), (-np.eye(2),))
def fallback_when_cholesky_fails(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return a * 0


@on(*SIGNS)
def finally_runs_before_the_error_leaves(x):
    try:
        with np.errstate(divide="ignore"):
            assert x[0] > 0, f"bad data {x}"
    finally:
        x[1] = 9
    with contextlib.suppress(ZeroDivisionError):
        x[2] = 1 / int(x[3])


@on(*SIGNS)
def error_only_on_the_path_not_taken(x):
    return x + np.ones(3) if x[0] < 0 else x[{"a": 1}["b"]] if x[0] == 0 else x


@on((X, {"calls": 0}, []), (-X, {"calls": 0}, []))
def outside_writes_before_a_raise_stay(x, counts, log):
    counts["calls"] += 1
    log.append(x[0])
    if x[0] < 0:
        raise KeyError("negative")
    log.append(1)


@on((X, {"calls": 0}, 2), (X, {"calls": 0}, 20))
def outside_writes_before_an_index_error_stay(x, counts, i):
    counts["calls"] += 1
    counts["last"] = x * 2
    return x[i]


# Functions, builtins and objects


@on(*SIGNS)
def generators_are_lazy(x):
    def positives():
        for value in x:
            if value > 0:
                yield value

    first = next((i for i in range(20) if x[i] > 2), None) if x[2] > 2 else None
    return first, sum(positives()), any(x[i] >= 0 for i in range(50)), list(map(abs, positives()))


@on(*SIGNS)
def builtins_with_keys(x):
    order = sorted(range(7), key=lambda i: x[i], reverse=True)
    return order, max(x, key=abs), min((v for v in x if v > 0), default=0), sorted(x)[3], 3 in x


@on((X, Y))
def itertools_and_functools(x, y):
    products = [x[i] * y[j] for i, j in itertools.product(range(7), range(3)) if i != j]
    total = functools.reduce(operator.add, itertools.chain(x, y))
    steps = [b - a for a, b in itertools.pairwise(x)]
    return (
        products,
        total,
        steps,
        list(itertools.accumulate(x)),
        list(itertools.combinations("abc", 2)),
    )


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
def weighted(x, /, *others, weight=0.5, **named):
    return x * weight + sum(others) + sum(named.values())


@on((X, Y))
def closures_and_argument_forms(x, y):
    count = 0

    def tally(step=1):
        nonlocal count
        count += step

    for value in x:
        if value > 0:
            tally()
    first, *middle, last = y
    partial = functools.partial(weighted, x, weight=3)
    late = [lambda: k for k in (1, 2)]  # noqa: B023
    return (
        count,
        partial(*middle, **{"a": first}, b=last),
        [f() for f in late],
    )


class Point(NamedTuple):
    x: float
    y: float = 0.0

    def norm(self):
        return math.hypot(self.x, self.y)


@dataclasses.dataclass(frozen=True)
class Vector:
    values: np.ndarray
    tags: list = dataclasses.field(default_factory=list)

    def __add__(self, other):
        return Vector(self.values + other.values)

    def __rmul__(self, factor):
        return dataclasses.replace(self, values=factor * self.values)

    def __getitem__(self, index):
        return self.values[index]


@on(*[(Point(1.0, 2.0), Vector(X), n) for n in (6, 0, 3)])
def records_as_loop_state(point, vector, n):
    for _ in range(n):
        point = point._replace(x=point.x + vector[0])
        vector = vector + 0.5 * vector
    return point, point.norm(), Point(*point), vector


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Filter:
    GAIN = 2.0

    def __init__(self, level):
        self.level, self.__steps = level, 0

    def feed(self, value):
        self.level += self.scaled(value) * self.GAIN
        self.__steps += 1

    @staticmethod
    def scaled(value):
        return value / 10

    @classmethod
    def empty(cls):
        return cls(0.0)


class Clipped(Filter):
    __slots__ = ("limit",)

    def __init__(self, level, limit=1.0):
        super().__init__(level)
        self.limit = limit

    def feed(self, value):
        super().feed(min(value, self.limit))

    @functools.cached_property
    def width(self):
        return 2 * self.limit


@on((X, Clipped(1.0), Mode.FAST), (X, Clipped(0.0, 3.0), Mode.SLOW))
def classes_and_inheritance(x, given, mode):
    made = Clipped.empty()
    for value in x:
        (given if mode is Mode.FAST else made).feed(value)
    return made, given.width, mode.value, getattr(given, "absent", 1), copy.deepcopy(given).level


@on((X, types.SimpleNamespace(scale=2.0, inner={"k": [1, 2]})))
def namespaces_and_dict_methods(x, options):
    options.inner["k"].append(x[0])
    merged = {**options.inner, "x": x}
    merged.setdefault("y", options.scale)
    del merged["k"]
    return {key: value * 2 for key, value in merged.items()}, merged.get("z"), "x" in merged


@on((X, list(range(100))), (X, list(range(1, 101))), (X, [0.5] * 150))
def long_list_argument(x, values):
    return sum(v * x[0] for v in values), np.array(values), values[int(x[2])], len(values)


@on(*SIGNS)
def text_is_made_at_run_time(x):
    print("sum", x.sum(), x, sep=" | ")
    print(f"%.2f and {x[1]}" % x[0], str(int(x[2])).zfill(3))
    return f"{x[0]:.1f} of {len(x)}" + "!"


@on((noise(3, 5),))
def functions_that_call_back(a):
    grid = np.fromfunction(lambda i, j: i * j + a[0, 0], a.shape)
    return grid, np.apply_along_axis(lambda v: v[:2] * 2, 0, a), np.fromiter(iter(a[0]), float)


@on((X + 1j,))
def parts_of_complex_arguments(z):
    part = z.real
    for _ in range(6):
        part += 1
    return part, z.imag


@on((np.array([3, 1, 3, 2, 1, 3, 0]),))
def queue_of_pending_work(items):
    queue, total = [0], 0
    while queue:
        at = queue.pop(0)
        total += items[at]
        if at < 5:
            queue.append(at + 1 + int(items[at] > 2))
    return total


@on(*SIGNS)
def dict_keys_set_on_some_paths(x):
    info = {"history": []}
    for k in range(7):
        info["history"].append(float(x[k]))
        if x[k] > 2:
            info["found"] = k
            break
    return info, "found" in info, info.get("found", -1), x[0] and info["found"]


@on(*SIGNS)
def vectorize_takes_its_dtype_from_the_first_result(x):
    return np.vectorize(lambda v, w: v * w if v > 0 else 0)(x, 1.5)


@on(*TRIPS)
def layout_changes_with_each_trip(x, n):
    matrix = np.outer(x, Y)
    for _ in range(n):
        matrix = matrix.T * 2
    matrix.ravel()[1] = 7
    return matrix


@on(*SIGNS)
def function_chosen_by_data(x):
    function = np.sin if x[0] > 0 else lambda v: v * x[1]
    return function(x)


@on(*TRIPS)
def generator_sees_the_writes_of_its_consumer(x, n):
    def values():
        for k in range(n):
            yield x[k]

    for i, value in enumerate(values()):
        if value > 4:
            break
        x[i + 1] += value


@on(*TRIPS)
def argument_is_narrowed_with_each_trip(x, n):
    for _ in range(n):
        x = x[1:]
        x[0] += 1
    return x


@on(*SIGNS)
def argument_is_written_until_it_is_replaced(x):
    steps = 0
    while x[1] < 20:
        x[1] += 1
        if x[1] % 4 == 0:
            x = x * 2
        steps += 1
    return x, steps


@on(*SIGNS)
def match_on_constants(x, method="euler"):
    match method:
        case "rk4" | "rk2":
            return x * 4
        case "euler" if x[0] > 0:
            return x * 2
        case _:
            return x


@pytest.mark.parametrize("name", CASES)
def test_same_outcome_as_plain_python(name):
    function, calls = CASES[name]
    assert_same(function, *calls, jit=reference_jit)
