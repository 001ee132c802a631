"""`np.fft`, and the native sorts behind `np.sort`."""

import numpy as np
import pytest
import scipy.fft
from numerics.outcomes import assert_close, assert_derivatives, assert_same_outcome, noise
from numpy import fft

import irjit


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_one_axis(name, dtype):
    transform = getattr(fft, name)

    def forms(x):
        return transform(x), transform(x, 9, 0, "ortho"), transform(x, 2, axis=1, norm="forward")

    assert_same_outcome(
        forms, ((noise(5, 3, 8, dtype="c16" if dtype == "c16" else "f8") * 9).astype(dtype),)
    )


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_several_axes(name):
    two, many = getattr(fft, name + "2"), getattr(fft, name + "n")
    forms = lambda x: (two(x), many(x), many(x, (7, -1), (2, 0), "ortho"))
    assert_same_outcome(forms, (noise(4, 3, 6),))


def test_lengths_may_change_between_calls():
    def filtered(x, n):
        spectrum = fft.rfft(x, n) * fft.rfftfreq(n, 0.5)
        return fft.irfft(spectrum, n), fft.fftshift(fft.fftfreq(n)), fft.ifftshift(x)

    assert_same_outcome(
        filtered, *[(noise(k), n) for k, n in [(8, 8), (9, 11), (7, 4), (5, 1), (5, 0)]]
    )


def test_scipy_transforms():
    assert_same_outcome(
        lambda x: scipy.fft.irfft2(scipy.fft.rfft(x, 8)), (noise(4, 6, dtype="f4"),)
    )


def test_an_empty_spectrum_is_refused():
    invert = irjit.jit(lambda x, keep: fft.irfft(x[keep], 4))
    with pytest.raises(ValueError, match="at least one frequency"):
        invert(np.ones(3), np.zeros(3, bool))


def test_many_rows_and_columns_are_shared_among_threads():
    assert_same_outcome(lambda x: fft.fft2(x), (noise(3, 130, 257),))


@pytest.mark.parametrize("n", [5, 8])
def test_derivatives_of_transforms(n):
    def forms(x, z):
        return fft.rfft(x, n), fft.irfft(z, n, axis=0), fft.fft(z, n), fft.ifft(x, norm="ortho")

    assert_derivatives(forms, noise(2, 6), noise(4, 6, dtype="c16"))


def test_batching_of_transforms_and_sorts():
    both = lambda x: (fft.rfft(x, axis=0), np.sort(x), np.argsort(x))
    x = noise(3, 4, 5)
    assert_close(irjit.vmap(both)(x), tuple(map(np.array, zip(*map(both, x)))))


def test_derivative_of_sorting():
    assert_derivatives(lambda x: np.sort(x, axis=0), noise(5, 3))


@pytest.mark.parametrize("dtype", ["?", "i8", "f2", "f8", "c16"])
def test_sorting_matches_numpy(dtype):
    def orders(x):
        return np.sort(x), np.argsort(x, kind="stable"), np.take_along_axis(x, np.argsort(x), -1)

    calls = []
    for shape in [(3, 7), (400, 150), *[(0, 4), (2, 0)] * (dtype == "f8")]:
        x = abs(noise(*shape) * 20).round().astype(dtype)
        x[:, 1:2] = np.nan if x.dtype.kind in "fc" else 0
        calls.append((x,))
    assert_same_outcome(orders, *calls)
