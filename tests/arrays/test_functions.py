import itertools

import numpy as np
import pytest
from arrays import supported
from arrays.against_numpy import (
    assert_same,
    both_sizes,
    fails,
    inf,
    inputs_for,
    nan,
    succeeds,
    table,
)
from arrays.function_tables import ERRORS, TOPICS
from reference import reference_jit

import irjit

CALLS = list(itertools.chain(*TOPICS))


@both_sizes
@table(*CALLS)
def test_result_is_numpys(function, sizes):
    succeeds(function, sizes)


@table(*CALLS[::8])
def test_a_sample_runs_natively(function):
    succeeds(function, "native")


@table(*ERRORS)
def test_error_has_numpys_type_and_words(function):
    ours, numpys = fails(function, "fixed")
    assert ours == numpys


@table(*ERRORS)
def test_error_with_run_time_sizes_has_numpys_type(function):
    fails(function, "open")


@table(
    lambda k: np.zeros((k << 31, k << 31)).sum(),
    lambda m, k: np.tile(m, (k << 30, k << 30)).sum(),
    lambda v, ints: np.repeat(v, (ints * 0 + 1) << 62).sum(),
    lambda m, k: np.pad(m, k << 45).sum(),
)
def test_a_size_that_would_overflow_raises(function):
    with pytest.raises(ValueError, match="too big"):
        irjit.jit(function)(*inputs_for(function))


@pytest.mark.parametrize("k", [0, 1, 4, 9, 12])
def test_top_k_puts_nan_first_and_keeps_ties_in_order(k):
    x = np.array([1, -inf, 3, nan, 3, -inf, 0, 1, nan, -inf, 2, 3])
    order = [3, 8, 2, 4, 11, 10, 0, 7, 6, 1, 5, 9][:k]
    for top_k in (irjit.top_k, reference_jit(lambda x, k: irjit.top_k(x, k))):
        assert_same(top_k(x, k), (x[order], np.array(order, int)))


def test_top_k_of_more_than_there_are_raises():
    with pytest.raises(ValueError, match="cannot take 4 entries from an axis of length 3"):
        irjit.top_k(np.ones(3), 4)


def test_the_page_of_supported_functions_is_current():
    assert supported.PAGE.read_text() == supported.page(), "run tests/arrays/supported.py"
