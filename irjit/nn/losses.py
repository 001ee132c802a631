"""Loss functions. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

import numpy as np

from irjit.function import jit
from irjit.nn.activations import log_softmax

Array = Any
_LEAST_LOG = -100.0  # keeps the loss finite at probabilities of exactly 0 and 1


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError('reduction is "mean", "sum" or "none"')
    if reduction == "none":
        return losses
    return np.mean(losses) if reduction == "mean" else np.sum(losses)


def _require_same_shape(prediction: Array, target: Array) -> None:
    if np.shape(prediction) != np.shape(target):
        raise ValueError("the prediction and the target must have the same shape")


@jit
def mse_loss(prediction: Array, target: Array, reduction: str = "mean") -> Array:
    _require_same_shape(prediction, target)
    return _reduced((prediction - target) ** 2, reduction)


@jit
def cross_entropy(
    logits: Array, target: Array, reduction: str = "mean", label_smoothing: float = 0.0
) -> Array:
    """Classes are axis 1 of `logits`. `target` holds their indices, or their probabilities."""
    axis = min(1, logits.ndim - 1)
    log_p, target = log_softmax(logits, axis), np.asarray(target)
    if target.dtype.kind == "f":
        _require_same_shape(logits, target)
        losses = -np.where(target == 0, 0, target * log_p).sum(axis)
    else:
        log_p_last = np.moveaxis(log_p, axis, -1)
        _require_same_shape(log_p_last[..., 0], target)
        if np.any((target < 0) | (target >= logits.shape[axis])):
            raise IndexError("a target is not the index of a class")
        is_target = target[..., None] == np.arange(logits.shape[axis])
        losses = -np.where(is_target, log_p_last, 0).sum(-1)
    if label_smoothing != 0:
        losses = (1 - label_smoothing) * losses - label_smoothing * log_p.mean(axis)
    return _reduced(losses, reduction)


@jit
def binary_cross_entropy(probability: Array, target: Array, reduction: str = "mean") -> Array:
    _require_same_shape(probability, target)
    if not np.all((probability >= 0) & (probability <= 1)):
        raise ValueError("a probability lies between 0 and 1")
    yes = np.maximum(np.log(probability), _LEAST_LOG)
    no = np.maximum(np.log1p(-probability), _LEAST_LOG)
    return _reduced(-(target * yes + (1 - target) * no), reduction)


@jit
def binary_cross_entropy_with_logits(
    logits: Array, target: Array, reduction: str = "mean"
) -> Array:
    _require_same_shape(logits, target)
    return _reduced(np.logaddexp(logits, 0) - target * logits, reduction)
