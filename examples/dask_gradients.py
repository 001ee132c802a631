"""Fit a logistic regression by data-parallel gradients on a Dask cluster.

Each worker keeps its shards and compiles the gradient once; only the weights travel.
Give a scheduler's address to use a cluster of your own instead of a local one.
"""

import sys

import numpy as np
from distributed import Client

import irjit

TRUE_WEIGHTS = np.linspace(-2.0, 2.0, 8)


def loss(weights, shard):
    features, labels = shard
    logits = features @ weights
    return np.mean(np.logaddexp(0.0, logits) - labels * logits)


def make_shard(seed, rows=20_000):
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((rows, len(TRUE_WEIGHTS)))
    labels = rng.random(rows) < 1 / (1 + np.exp(-features @ TRUE_WEIGHTS))
    return features, labels.astype(float)


def fit(client, shard_count=4, steps=30):
    shards = client.map(make_shard, range(shard_count))
    loss_and_gradient = irjit.value_and_grad(loss)
    weights, velocity = np.zeros((2, len(TRUE_WEIGHTS)))
    for step in range(steps):
        parts = [client.submit(loss_and_gradient, weights, shard, pure=False) for shard in shards]
        losses, gradients = zip(*client.gather(parts))
        velocity = 0.6 * velocity - 6.0 * np.mean(gradients, axis=0)
        weights = weights + velocity
        if step % 5 == 0:
            print(f"step {step:2}: loss {np.mean(losses):.4f}")
    return weights


def main(address=None):
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(address) if address else Client(**local) as client:
        weights = fit(client)
    print("fitted:", weights.round(2), "\ntrue:  ", TRUE_WEIGHTS.round(2))
    np.testing.assert_allclose(weights, TRUE_WEIGHTS, atol=0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
