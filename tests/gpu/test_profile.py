import numba
import numpy as np

import irjit


def test_a_profile_counts_each_launch(either_schedule):
    def f(x):
        return np.exp(x[x > 0]).sum(), x * 2

    x = np.linspace(-1, 1, 300)
    report = irjit.profile(f, irjit.to_device(x))
    np.testing.assert_allclose(float(report.result[0]), f(x)[0])
    assert report.kernels and all(k.runs == 1 and k.seconds > 0 for k in report.kernels)
    assert sum(kernel.bytes_moved for kernel in report.kernels) >= 2 * x.nbytes
    assert report.peak_bytes is None


def test_a_numba_function_on_arrays_is_a_host_call():
    last = numba.njit(lambda x: x[-1])
    f, x = irjit.jit(lambda x: x * last(x + 1), device="cuda"), np.arange(5.0)
    np.testing.assert_array_equal(f(x), x * 5)
    assert len(f.trace(x).explain().host_calls) == 1
