import pickle
import resource

import numpy as np
from handwritten import doubling

from irjit import config


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def test_warm_calls_fault_no_pages_in():
    f, x = doubling(), np.ones(5_000_000)
    f(x), f(x)
    before = page_faults()
    for _ in range(5):
        f(x), f(x)
    assert page_faults() - before < 10


def test_a_result_is_not_overwritten_by_later_calls():
    f = doubling()
    results = [f(np.full(10_000, float(k)))[::2] for k in range(300)]
    assert all((result == 2 * k).all() for k, result in enumerate(results))


def test_a_pooled_result_can_be_resized_and_pickled():
    result = doubling()(np.ones(10_000))
    assert result.ctypes.data % 64 == 0
    result.resize(30_000, refcheck=False)
    expected = np.repeat([2.0, 0.0, 0.0], 10_000)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), expected)


def test_idle_memory_beyond_the_limit_goes_back_to_the_system(resident_bytes):
    f, x = doubling(), np.ones(5_000_000)
    with config.override(pool_bytes=x.nbytes * 3 // 2):
        before = resident_bytes()
        results = [f(x) for _ in range(4)]
        results.clear()
        assert resident_bytes() - before < x.nbytes * 2
