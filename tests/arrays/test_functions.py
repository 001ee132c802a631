import itertools

from arrays.against_numpy import both_sizes, fails, succeeds, table
from arrays.function_tables import ERRORS, TOPICS

CALLS = list(itertools.chain(*TOPICS))


@both_sizes
@table(*CALLS)
def test_result_is_numpys(function, sizes):
    succeeds(function, sizes)


@table(*ERRORS)
def test_error_has_numpys_type_and_words(function):
    ours, numpys = fails(function, "fixed")
    assert ours == numpys


@table(*ERRORS)
def test_error_with_run_time_sizes_has_numpys_type(function):
    fails(function, "open")
