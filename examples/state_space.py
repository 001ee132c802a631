"""Variational inference for a state-space model with a 3-D latent path and Poisson counts.

The approximate posterior over the whole path is a Gaussian whose precision is block tridiagonal.
Its Cholesky factor, a sample and its entropy come from plain loops over 3x3 blocks, which irjit
differentiates and compiles together with the optimiser's step.
"""

import time

import numpy as np

import irjit
from irjit import optim, random

STEPS, LATENT, CHANNELS = 300, 3, 20
NOISE = 0.2  # the standard deviation of each latent step
ITERATIONS = 1500


def simulate(rng):
    cos, sin = np.cos(0.2), np.sin(0.2)
    dynamics = 0.96 * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    loadings = 0.6 * rng.standard_normal((CHANNELS, LATENT))
    path = np.zeros((STEPS, LATENT))
    for t in range(1, STEPS):
        path[t] = dynamics @ path[t - 1] + NOISE * rng.standard_normal(LATENT)
    return dynamics, loadings, path, rng.poisson(np.exp(1 + path @ loadings.T))


def sample_path(diagonal, below, noise):
    """A draw from N(0, inv(P)) and half of logdet(P), for the block-tridiagonal precision P."""
    inverses, couplings = np.empty_like(diagonal), np.empty_like(diagonal)
    coupling, half_logdet = np.zeros((LATENT, LATENT)), 0.0
    for t in range(len(diagonal)):
        factor = np.linalg.cholesky(diagonal[t] - coupling @ coupling.T)
        inverse = np.linalg.inv(factor)
        coupling = below @ inverse.T
        inverses[t], couplings[t] = inverse, coupling
        half_logdet += np.log(np.diag(factor)).sum()
    path, x = np.empty_like(noise), np.zeros(LATENT)
    for t in reversed(range(len(diagonal))):
        x = inverses[t].T @ (noise[t] - couplings[t].T @ x)
        path[t] = x
    return path, half_logdet


def negative_elbo(params, key, loadings, counts):
    """One Monte Carlo sample of it, for each time step and up to a constant."""
    dynamics, evidence = params["dynamics"], params["evidence"]
    prior = (np.eye(LATENT) + dynamics.T @ dynamics) / NOISE**2
    diagonal = prior + evidence @ evidence.swapaxes(1, 2)
    noise = random.normal(key, params["mean"].shape)
    offset, half_logdet = sample_path(diagonal, -dynamics / NOISE**2, noise)
    path = params["mean"] + offset
    surprise = np.sum(path[0] ** 2) + np.sum((path[1:] - path[:-1] @ dynamics.T) ** 2)
    log_rates = 1 + path @ loadings.T
    log_joint = np.sum(counts * log_rates - np.exp(log_rates)) - 0.5 * surprise / NOISE**2
    return (half_logdet - log_joint) / len(path)


optimizer = optim.adam(lambda step: 0.05 * 0.998**step)


@irjit.jit
def train_step(params, state, key, loadings, counts):
    key = random.fold_in(key, state.step)
    loss, grads = irjit.value_and_grad(negative_elbo)(params, key, loadings, counts)
    return loss, *optimizer.update(params, grads, state)


def main():
    dynamics, loadings, path, counts = simulate(np.random.default_rng(0))
    params = {
        "dynamics": 0.5 * np.eye(LATENT),
        "mean": np.zeros((STEPS, LATENT)),
        "evidence": np.tile(3 * np.eye(LATENT), (STEPS, 1, 1)),
    }
    state, key, start = optimizer.init(params), random.key(0), time.perf_counter()
    for iteration in range(ITERATIONS):
        loss, params, state = train_step(params, state, key, loadings, counts)
        if iteration % 250 == 0:
            print(f"step {iteration:4}  loss {loss:8.3f}  {time.perf_counter() - start:5.2f} s")
    error = np.abs(params["dynamics"] - dynamics).max()
    agreement = np.corrcoef(params["mean"].ravel(), path.ravel())[0, 1]
    print(f"fitted dynamics, at most {error:.3f} from the truth:\n{params['dynamics'].round(2)}")
    print(f"correlation of the posterior mean with the true path: {agreement:.3f}")
    return error, agreement


if __name__ == "__main__":
    main()
