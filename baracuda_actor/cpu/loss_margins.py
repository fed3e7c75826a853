"""Twins of the step that the margin losses of classes share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol.loss_margins import MarginTerms, MarginTermsBackward, Rivalry


def _rows(request: Rivalry) -> Iterator[tuple[Array, Array]]:
    """Each one's labels, and the excess of each class over each. A NaN counts for nothing."""
    for x, target in zip(widened(request.input), values(request.target), strict=True):
        labels = target[np.logical_and.accumulate(target != -1)] if target.ndim else target[None]
        within(request, labels, 0, len(x))
        excess = np.fmax(request.margin - x[labels, None] + x, 0)
        excess[:, labels] = 0
        yield labels, excess


@twin.register
def _margin_terms(request: MarginTerms) -> Any:
    sums = [np.sum(excess * excess if request.squared else excess) for _, excess in _rows(request)]
    return np.divide(sums, request.input.shape[1])


@twin.register
def _margin_terms_backward(request: MarginTermsBackward) -> Any:
    total = np.empty(request.input.shape, request.grad.dtype)
    for row, (labels, excess) in zip(total, _rows(request), strict=True):
        slopes = 2 * excess if request.squared else excess > 0
        row[:] = slopes.sum(0)
        np.subtract.at(row, labels, slopes.sum(1))
    return total * (values(request.grad)[:, None] / total.shape[1])
