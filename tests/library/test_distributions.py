import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from reference import reference_jit

import irjit

POINTS = np.array([-np.inf, -2, 0, 0.25, 1, 1.5, 3, 7, np.nan])[:, None]
POSITIVE, CHANCE = np.array([-1, 0.5, 1, 2.5]), np.array([-1, 0, 0.3, 1])
CONTINUOUS = {
    **dict.fromkeys("norm halfnorm uniform expon laplace logistic cauchy halfcauchy".split(), ()),
    **dict.fromkeys("lognorm gamma invgamma chi2 weibull_min pareto".split(), (POSITIVE,)),
    "t": (np.array([-1, 3, 1e5, np.inf]),),
    "beta": (POSITIVE, 1.5),
}
DISCRETE = {
    "bernoulli": (CHANCE,),
    "binom": (5, CHANCE),
    "nbinom": (2.5, CHANCE),
    "poisson": (4 * CHANCE,),
    "geom": (CHANCE,),
}


def assert_native_match(method, *args, **kwargs):
    traced = reference_jit(method)
    with np.errstate(all="ignore"):
        expected = method(*args, **kwargs)
    assert_allclose(traced(*args, **kwargs), expected, rtol=1e-9, atol=1e-14, strict=True)
    assert not any(node.op.name == "host_call" for node in traced.versions[0][0].walk())


@pytest.mark.parametrize("name", CONTINUOUS)
def test_densities(name):
    law = getattr(scipy.stats, name)
    assert_native_match(law.logpdf, POINTS, *CONTINUOUS[name])
    assert_native_match(law.pdf, POINTS, *CONTINUOUS[name], loc=0.1, scale=POSITIVE[::-1])


@pytest.mark.parametrize("name", DISCRETE)
def test_masses(name):
    assert_native_match(getattr(scipy.stats, name).logpmf, POINTS, *DISCRETE[name])


def test_frozen_and_multivariate():
    def f(x, mean, cov):
        joint = scipy.stats.multivariate_normal.logpdf(x, mean, cov)
        return joint + scipy.stats.gamma(2.0, scale=mean[0]).logpdf(x[:, 0])

    assert_native_match(f, np.arange(1.0, 7).reshape(3, 2), np.ones(2), np.eye(2) + 0.5)


def test_gradient_of_a_model():
    counts, heights = np.array([0, 3, 1]), np.array([0.2, 1.1, 0.7])

    def log_density(a, b):
        prior = scipy.stats.norm.logpdf(a, 1, 2) + scipy.stats.t.logpdf(b, a)
        terms = scipy.stats.poisson.logpmf(counts, a) + scipy.stats.gamma.logpdf(
            heights, a, scale=b
        )
        return prior + terms.sum()

    irjit.check_grads(log_density, (1.3, 0.8), modes=["rev"])
