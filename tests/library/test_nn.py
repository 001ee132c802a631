import itertools

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit

import irjit
from irjit import nn, optim

KEY = np.array([0, 7], np.uint32)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def plain_convolution(x, w, stride, padding, dilation, groups):
    rank, inputs = x.ndim - 2, w.shape[1]
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank)
    spread = np.zeros(w.shape[:2] + tuple((k - 1) * dilation + 1 for k in w.shape[2:]))
    spread[(..., *[np.s_[::dilation]] * rank)] = w
    planes = []
    for k, kernel in enumerate(spread):
        first = k // (len(w) // groups) * inputs
        planes.append(scipy.signal.correlate(x[:, first : first + inputs], kernel[None], "valid"))
    return np.concatenate(planes, 1)[(..., *[np.s_[::stride]] * rank)]


@pytest.mark.parametrize(
    ("conv", "x", "w", "geometry"),
    [
        (nn.conv1d, noise(2, 3, 19), noise(4, 3, 3), (3, 4, 2, 1)),
        (nn.conv2d, noise(2, 3, 6, 17), noise(5, 3, 3, 3), (1, 1, 1, 1)),
        (nn.conv2d, noise(2, 4, 8, 7), noise(6, 2, 3, 2), (2, 1, 1, 2)),
        (nn.conv3d, noise(1, 2, 5, 6, 5), noise(2, 1, 2, 2, 3), (1, 0, 2, 2)),
    ],
)
def test_convolution(conv, x, w, geometry):
    assert_allclose(conv(x, w, *geometry), plain_convolution(x, w, *geometry), atol=1e-12)
    irjit.check_grads(lambda x, w: conv(x, w, *geometry), (x, w), modes=["rev"])


def test_convolution_to_second_order():
    irjit.check_grads(lambda x, w: nn.conv1d(x, w, 2, 1) ** 2, (noise(2, 2, 7), noise(3, 2, 3)), 2)


def test_convolution_of_any_batch_and_length():
    w = noise(2, 3, 3)
    gradient = irjit.grad(lambda x: nn.conv1d(x, w, padding=1).sum())
    for batch, length in [(2, 5), (3, 9), (4, 20)]:
        by_tap = w.sum(axis=0)
        expected = [np.convolve(np.ones(length), taps, "same") for taps in by_tap]
        assert_allclose(gradient(noise(batch, 3, length))[-1], expected, atol=1e-12)


def test_same_padding_and_bias_without_a_batch():
    x, w = noise(1, 9), noise(1, 1, 4)
    expected = np.correlate(np.pad(x[0], (1, 2)), w[0, 0]) + 2
    assert_allclose(nn.conv1d(x, w, padding="same", bias=np.array([2.0])), expected[None])


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_mapped_convolution(axes):
    xs, ws = noise(2, 3, 4, 7), noise(2, 6, 2, 3)
    args = [x if axis == 0 else x[1] for x, axis in zip((xs, ws), axes)]
    found = irjit.vmap(lambda x, w: nn.conv1d(x, w, groups=2), axes)(*args)
    assert_allclose(found[1], plain_convolution(xs[1], ws[1], 1, 0, 1, 2), atol=1e-12)


@pytest.mark.parametrize(
    ("pool", "fold", "fill"), [(nn.max_pool2d, np.max, -np.inf), (nn.avg_pool2d, np.mean, 0)]
)
@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1)])
def test_pooling(pool, fold, fill, size, stride, padding):
    x = noise(2, 3, 6, 7)
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    found = pool(x, size, stride, padding)
    assert found.shape[2:] == tuple((n - size) // stride + 1 for n in padded.shape[2:])
    for i, j in itertools.product(*map(range, found.shape[2:])):
        window = padded[..., i * stride : i * stride + size, j * stride : j * stride + size]
        assert_allclose(found[..., i, j], fold(window, axis=(2, 3)))
    irjit.check_grads(lambda x: pool(x, size, stride, padding), (x,), modes=["rev"])


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


X, LABELS, SOFT = noise(4, 3, 5), np.arange(20).reshape(4, 5) % 3, expit(noise(60)).reshape(4, 3, 5)
LOG_P = scipy.special.log_softmax(X, 1)
BINARY = -np.mean(SOFT * np.log(expit(X)) + (1 - SOFT) * np.log(expit(-X)))
NEIGHBOURS = scipy.signal.convolve(X**2, np.ones((1, 3, 1)), "same")
LAYERS = {
    "relu": (nn.relu, np.maximum(X, 0)),
    "gelu": (nn.gelu, X * scipy.stats.norm.cdf(X)),
    "softplus": (lambda x: nn.softplus(x, 2.0), np.log1p(np.exp(2 * X)) / 2),
    "softmax": (lambda x: nn.softmax(x, 1), np.exp(LOG_P)),
    "embedding": (lambda x: nn.embedding(LABELS, x[0]), X[0][LABELS]),
    "layer norm": (lambda x: nn.layer_norm(x, (3, 5), SOFT[0]), normalised(X, (1, 2)) * SOFT[0]),
    "batch norm": (nn.batch_norm, normalised(X, (0, 2))),
    "local response": (
        lambda x: nn.local_response_norm(x, 3, 0.9),
        X / (1 + 0.3 * NEIGHBOURS) ** 0.75,
    ),
    "cross entropy": (
        lambda x: nn.cross_entropy(x, LABELS),
        -np.take_along_axis(LOG_P, LABELS[:, None], 1).mean(),
    ),
    "soft labels": (lambda x: nn.cross_entropy(x, SOFT, "sum"), -np.sum(SOFT * LOG_P)),
    "binary": (lambda x: nn.binary_cross_entropy(nn.sigmoid(x), SOFT), BINARY),
    "binary from logits": (lambda x: nn.binary_cross_entropy_with_logits(x, SOFT), BINARY),
    "squared error": (lambda x: nn.mse_loss(x, SOFT, "none"), (X - SOFT) ** 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    layer, expected = LAYERS[name]
    assert_allclose(layer(X), expected, atol=1e-12)
    irjit.check_grads(layer, (X,), modes=["rev"])


def test_dropout_keeps_the_mean():
    dropped = nn.dropout(KEY, np.ones(50_000, np.float32), 0.2)
    assert dropped.dtype == np.float32 and set(dropped) == {0, 1.25}
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def rnn_step(x, h, state):
    return np.tanh(x + h), None


def gru_step(x, h, state):
    (xr, xz, xn), (hr, hz, hn) = np.split(x, 3, 1), np.split(h, 3, 1)
    return (1 - expit(xz + hz)) * np.tanh(xn + expit(xr + hr) * hn) + expit(xz + hz) * state[
        0
    ], None


def lstm_step(x, h, state):
    i, f, g, o = np.split(x + h, 4, 1)
    c = expit(f) * state[1] + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


@pytest.mark.parametrize(
    ("layer", "step", "gates"),
    [(nn.rnn, rnn_step, 1), (nn.gru, gru_step, 3), (nn.lstm, lstm_step, 4)],
)
def test_recurrent_layers(layer, step, gates):
    xs, state = noise(40, 2, 3), tuple(noise(2, 2, 8))
    w_ih, w_hh, (b_ih, b_hh) = noise(8 * gates, 3), noise(8 * gates, 8) / 4, noise(2, 8 * gates)
    args = xs, state if layer is nn.lstm else state[0], w_ih, w_hh, b_ih, b_hh
    for x, found in zip(xs, layer(*args)[0], strict=True):
        state = step(x @ w_ih.T + b_ih, state[0] @ w_hh.T + b_hh, state)
        assert_allclose(found, state[0], atol=1e-12)
    irjit.check_grads(layer, args, modes=["rev"])


def test_initialisers():
    shape = (200, 30, 3, 3)
    assert nn.init.kaiming_normal(KEY, shape).var() == pytest.approx(2 / 270, rel=0.02)
    assert nn.init.xavier_uniform(KEY, shape).var() == pytest.approx(2 / 2070, rel=0.02)
    rows = nn.init.orthogonal(KEY, (3, 5))
    assert_allclose(rows @ rows.T, np.eye(3), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: nn.conv1d(X, noise(2, 2, 3)), ValueError),
        (lambda: nn.conv1d(X, noise(2, 3, 6)), ValueError),
        (lambda: nn.conv1d(X, noise(2, 3, 3), stride=0), ValueError),
        (lambda: nn.cross_entropy(X, LABELS - 1), IndexError),
        (lambda: nn.mse_loss(X, X[0]), ValueError),
        (lambda: optim.adam(b1=1.0), ValueError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error):
        call()


# Where two steps on `sum(x ** 2)` lead from x = 1, worked out from each method's formula.
SECOND_STEPS = [
    (optim.sgd(0.1), 0.64),
    (optim.sgd(0.1, weight_decay=1.0), 0.49),
    (optim.sgd(0.1, clip_norm=1.0), 0.9),
    (optim.sgd(lambda step: 0.1 * step), 0.8),
    (optim.sgd(0.1, 0.5), 0.8 - 0.1 * 2.6),
    (optim.sgd(0.1, 0.5, nesterov=True), 0.7 - 0.1 * (1.4 + 0.5 * 2.4)),
    (optim.adagrad(0.1), 0.9 - 0.1 * 1.8 / np.hypot(2, 1.8)),
    (optim.rmsprop(0.01), 0.9 - 0.01 * 1.8 / np.sqrt(0.99 * 0.04 + 0.01 * 1.8**2)),
    (optim.adam(0.1), 0.9 - 0.1 * (0.36 / 0.19) / np.sqrt((0.999 * 4 + 1.8**2) / 1.999)),
    (optim.adamw(0.1, 1.0), 0.72 - 0.1 * (0.34 / 0.19) / np.sqrt((0.999 * 4 + 1.6**2) / 1.999)),
]


@pytest.mark.parametrize(("optimizer", "expected"), SECOND_STEPS)
def test_optimizers(optimizer, expected):
    @irjit.jit
    def step(params, state):
        grads = irjit.grad(lambda p: np.sum(p["w"] ** 2) + p["b"][0] ** 2)(params)
        return optimizer.update(params, grads, state)

    params = {"w": np.ones(3, np.float32), "b": np.ones(1, np.float32)}
    params, _ = step(*step(params, optimizer.init(params)))
    assert_allclose(params["w"], np.full(3, expected, np.float32), rtol=1e-5, strict=True)
