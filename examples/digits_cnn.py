"""Trains a small convolutional classifier on scikit-learn's 8x8 digits.

The whole step is one compiled call: dropout, loss, gradient and Adam.
Needs `pip install scikit-learn tqdm`.
"""

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import irjit
from irjit import nn, optim, random

EPOCHS, BATCH, TEST_IMAGES = 20, 32, 360
SHAPES = [(16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 4 * 4)]

optimizer = optim.adamw(3e-3)


def predict(params, images, key=None):
    (w1, b1), (w2, b2), (w3, b3) = params
    h = nn.relu(nn.conv2d(images, w1, padding=1, bias=b1))
    h = nn.max_pool2d(nn.relu(nn.conv2d(h, w2, padding=1, bias=b2)), 2)
    h = h.reshape(len(h), -1)
    return nn.linear(h if key is None else nn.dropout(key, h, 0.3), w3, b3)


def loss(params, images, labels, key):
    return nn.cross_entropy(predict(params, images, key), labels)


@irjit.jit
def train_step(params, state, images, labels, key):
    key = random.fold_in(key, state.step)
    value, grads = irjit.value_and_grad(loss)(params, images, labels, key)
    return value, *optimizer.update(params, grads, state)


@irjit.jit
def accuracy(params, images, labels):
    return np.mean(predict(params, images).argmax(axis=1) == labels)


def main():
    digits, rng = load_digits(), np.random.default_rng(0)
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    test, train = np.split(rng.permutation(len(images)), [TEST_IMAGES])
    dropout_key, *keys = random.split(random.key(0), 1 + len(SHAPES))
    params = [
        (nn.init.kaiming_normal(key, shape), np.zeros(shape[0], np.float32))
        for key, shape in zip(keys, SHAPES)
    ]
    state = optimizer.init(params)
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        batches = rng.permutation(train)[: len(train) // BATCH * BATCH].reshape(-1, BATCH)
        for rows in batches:
            value, params, state = train_step(
                params, state, images[rows], labels[rows], dropout_key
            )
        progress.set_postfix(loss=f"{value:.3f}")
    score = accuracy(params, images[test], labels[test])
    print(f"test accuracy: {score:.1%}")
    return score


if __name__ == "__main__":
    main()
