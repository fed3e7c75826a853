"""Twins of the cross-entropies."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values, widened
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol.loss_entropy import (
    IndexCrossEntropyBackward,
    IndexNllLoss,
    LinearCrossEntropyBackward,
    OverLogits,
    OverProduct,
)


class _Entropy:
    """One loss, whose samples come as the rows of matrices."""

    def __init__(
        self, request: OverLogits | OverProduct, weights: Array, smoothing: float = 0
    ) -> None:
        targets = values(request.target).ravel().astype(np.int64)
        self._request, self._is_kept = request, targets != request.ignore_index
        self._classes = within(request, np.where(self._is_kept, targets, 0), 0, len(weights))
        shares = np.where(self._is_kept, weights[self._classes], 0)
        self._own = shares * (1 - smoothing)
        self._even = weights * (smoothing / max(len(weights), 1)) if smoothing else None
        self._divisor = shares.sum(dtype=np.float64) if request.reduction == "mean" else 1
        self._terms = np.zeros(len(targets))

    def take(self, logits: Array, part: slice = slice(None)) -> Array:
        """Gives the logarithms of the softmax."""
        below = logits - logits.max(1, keepdims=True, initial=-np.inf)
        logs: Array = below - np.log(np.exp(below).sum(1, np.float64, keepdims=True))
        self.take_logarithms(logs, part)
        return logs

    def take_logarithms(self, logs: Array, part: slice = slice(None)) -> None:
        terms = -self._own[part] * logs[np.arange(len(logs)), self._classes[part]]
        if self._even is not None:
            terms -= (logs * self._even).sum(1)
        self._terms[part] = np.where(self._is_kept[part], terms, 0)

    def slopes(self, logs: Array, grad: Array, part: slice = slice(None)) -> Any:
        wanted = np.zeros_like(logs) + (0 if self._even is None else self._even)
        wanted[np.arange(len(logs)), self._classes[part]] += self._own[part]
        scales = np.where(self._is_kept, grad.ravel() / self._divisor, 0)[part, None]
        return scales * (np.exp(logs) * wanted.sum(1, keepdims=True) - wanted)

    def loss(self) -> Any:
        if self._request.reduction == "none":
            return self._terms.reshape(self._request.infer()[0].shape)
        return self._terms.sum() / self._divisor


@twin.register
def _over_logits(request: OverLogits) -> Any:
    dim, classes = request.loss().class_dim(), request.loss().classes()
    x = np.moveaxis(widened(request.input), dim, -1)
    weights = np.ones(classes) if request.weight is None else widened(request.weight, x.dtype)
    entropy = _Entropy(request, weights, request.label_smoothing)
    rows = x.reshape(request.target.layout.size, classes)
    if isinstance(request, IndexNllLoss):
        entropy.take_logarithms(rows)
        return entropy.loss()
    logs = entropy.take(rows)
    if not isinstance(request, IndexCrossEntropyBackward):
        return entropy.loss()
    slopes = entropy.slopes(logs, widened(request.grad))
    return entropy.loss(), np.moveaxis(slopes.reshape(x.shape), -1, dim)


@twin.register
def _over_product(request: OverProduct) -> Any:
    """It rounds the logits and their gradients, as the ops that it stands for would."""

    def rounded(array: Array) -> Array:
        return convert(array, request.input.dtype).astype(weight.dtype, copy=False)

    weight = widened(request.weight)
    x = widened(request.input).reshape(request.target.layout.size, weight.shape[1])
    entropy = _Entropy(request, np.ones(len(weight)))
    if not isinstance(request, LinearCrossEntropyBackward):
        for chunk in request.chunks():
            entropy.take(rounded(x[chunk] @ weight.T), chunk)
        return entropy.loss()
    by_input, by_weight = np.zeros(x.shape, x.dtype), np.zeros(weight.shape, x.dtype)
    for chunk in request.chunks():
        logs = entropy.take(rounded(x[chunk] @ weight.T), chunk)
        slopes = rounded(entropy.slopes(logs, widened(request.grad), chunk))
        by_input[chunk] = slopes @ weight
        by_weight += slopes.T @ x[chunk]
    found = {"input": by_input.reshape(request.input.shape), "weight": by_weight}
    return entropy.loss(), *(found[name] for name in request.wrt)
