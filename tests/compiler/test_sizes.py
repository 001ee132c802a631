"""The algebra of run-time sizes against Python's integers."""

import itertools
import operator

from hypothesis import given, settings, strategies as st

from irjit.ir import sizes
from irjit.ir.index_map import IndexMap

N = sizes.Variable("n", (0, 9))
ROW = sizes.Variable("row", (0, N.dim - 1))
K = sizes.Variable("k", (-4, 4))
POINTS = [
    {N: n, ROW: i, K: k}
    for n, k in itertools.product((1, 2, 9), (-4, 0, 3))
    for i in {0, n // 2, n - 1}
]
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.floor_divide, operator.floordiv),
    (sizes.modulo, operator.mod),
    (sizes.minimum, min),
    (sizes.maximum, max),
]
formulas = st.recursive(
    st.sampled_from([N, ROW, K]) | st.integers(-8, 16),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=7,
)


def compute(formula, point=None):
    if isinstance(formula, tuple):
        return formula[0][point is not None](*(compute(part, point) for part in formula[1:]))
    return formula if isinstance(formula, int) else formula.dim if point is None else point[formula]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(formulas)
def test_a_size_has_pythons_value_and_lies_within_its_bounds(formula):
    try:
        values = [compute(formula, point) for point in POINTS]
    except ZeroDivisionError:
        return
    size = compute(formula)
    for form in (size, sizes.expand_remainders(size)):
        assert [sizes.substitute(form, point.get) for point in POINTS] == values
    assert sizes.lowest(size) <= min(values) and max(values) <= sizes.highest(size)


def test_a_loop_index_is_proved_to_be_in_range():
    assert sizes.known_lt(ROW.dim, N.dim)
    assert not sizes.known_lt(ROW.dim + 1, N.dim)
    assert IndexMap.identity((N.dim, 3)).slice(0, ROW.dim, N.dim - ROW.dim).fits((N.dim, 3))


def test_flattening_undoes_unflattening():
    flat = sizes.Variable("flat", (0, None)).dim
    assert sizes.expand_remainders(flat // 12 * 12 + flat % 12) == flat


def test_windows_repeat_elements_and_slices_do_not():
    assert IndexMap.identity((5, 6)).slice(1, 5, 3, -2).is_injective
    assert not IndexMap((4, 3), (0,), ((1,), (1,))).is_injective
    assert not IndexMap.broadcast((3,), (2, 3)).is_injective
