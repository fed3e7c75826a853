"""Twins of the CTC loss. A path's states are a target's labels, with a blank around each."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import CtcLoss, Operand
from baracuda_protocol.loss_ctc import CtcLossBackward, Fault


class _Sample(NamedTuple):
    log_probs: Array
    """Those of its own steps."""
    states: Array
    """The class of each."""
    divisor: int


def _lengths(request: CtcLoss, given: Any, most: int, fault: Fault) -> Array:
    lengths = np.ravel(values(given) if isinstance(given, Operand) else given)
    if (bad := np.flatnonzero((lengths < 0) | (lengths > most))).size:
        raise request.data_error(fault.status(int(bad[0])))
    return lengths


def _samples(request: CtcLoss) -> Iterator[_Sample]:
    steps, samples, classes = request.sizes()
    log_probs = widened(request.log_probs).reshape(steps, samples, classes)
    targets = values(request.targets)
    spans = _lengths(request, request.input_lengths, steps, Fault.INPUT_LENGTH)
    counts = _lengths(request, request.target_lengths, targets.shape[-1], Fault.TARGET_LENGTH)
    if not request.is_padded() and counts.sum() != targets.size:
        raise request.data_error(Fault.TOTAL_LENGTH.status())
    rows = targets if request.is_padded() else np.split(targets, counts.cumsum()[:-1])
    for n, count in enumerate(counts):
        states = np.full(2 * count + 1, request.blank)
        states[1::2] = rows[n][:count]
        if ((states < 0) | (states >= classes)).any():
            raise request.data_error(Fault.LABEL.status(n))
        divisor = samples * max(int(count), 1) if request.reduction == "mean" else 1
        yield _Sample(log_probs[: spans[n], n].astype(np.float64), states, divisor)


def _arrivals(log_probs: Array, states: Array) -> Array:
    """The log-probability of reaching each state at each step, and at one after the last."""
    sums = np.full((len(log_probs) + 1, len(states)), -np.inf)
    sums[0, :2] = 0
    can_skip = states[2:] != states[:-2]
    for before, after, step in zip(sums, sums[1:], log_probs, strict=False):
        after[:] = left = before + step[states]
        after[1:] = np.logaddexp(after[1:], left[:-1])
        after[2:] = np.logaddexp(after[2:], np.where(can_skip, left[:-2], -np.inf))
    return sums


@twin.register
def _ctc_loss(request: CtcLoss) -> Any:
    losses = np.array([-_arrivals(*one[:2])[-1, -1] / one.divisor for one in _samples(request)])
    if request.zero_infinity:
        losses[losses == np.inf] = 0
    if request.reduction == "none":
        return losses.reshape(request.log_probs.shape[1:-1])
    return losses.sum()


@twin.register
def _ctc_loss_backward(request: CtcLossBackward) -> Any:
    total = np.zeros(request.sizes())
    grads = np.broadcast_to(widened(request.grad), total.shape[1]).astype(np.float64)
    for n, (log_probs, states, divisor) in enumerate(_samples(request)):
        before, after = _arrivals(log_probs, states), _arrivals(log_probs[::-1], states[::-1])
        if (loss := -before[-1, -1]) == np.inf and request.zero_infinity:
            continue
        shares = np.exp(before[:-1] + log_probs[:, states] + after[-2::-1, ::-1] + loss)
        slopes = np.exp(log_probs)
        np.subtract.at(slopes.T, states, shares.T)
        total[: len(slopes), n] = slopes * grads[n] / divisor if loss < np.inf else np.nan
    return total.reshape(request.log_probs.shape)
