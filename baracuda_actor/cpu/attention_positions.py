"""Twins of `rope` and `alibi`."""

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol import Alibi, Rope


def _cos_and_sin(request: Rope) -> list[Array]:
    """For each token and pair, and perhaps for each sequence."""
    *_, tokens, depth = request.as_bhsd(request.input.layout).shape
    positions = np.arange(tokens) if request.positions is None else values(request.positions)
    if request.cos is None or request.sin is None:
        angles = positions[..., None] * float(request.base) ** (-np.arange(0, depth, 2) / depth)
        return [np.cos(angles), np.sin(angles)]
    within(request, positions, 0, request.cos.shape[-2])
    return [widened(table)[..., positions, :] for table in (request.cos, request.sin)]


@twin.register
def _rope(request: Rope) -> Array:
    x = widened(request.input)
    heads = -3 if request.layout == "bhsd" else -2
    cos, sin = (np.expand_dims(one.astype(x.dtype), heads) for one in _cos_and_sin(request))
    pairs = x.shape[-1] // 2
    first, second = np.s_[:pairs, pairs:] if request.pairing == "half" else np.s_[::2, 1::2]
    a, b, result = x[..., first], x[..., second], np.empty(x.shape, x.dtype)
    result[..., first], result[..., second] = a * cos - b * sin, b * cos + a * sin
    return result


@twin.register
def _alibi(request: Alibi) -> Array:
    scores = widened(request.scores)
    ahead = np.arange(scores.shape[-1]) - np.arange(scores.shape[-2])[:, None]
    biases: Array = widened(request.slopes, scores.dtype)[:, None, None] * ahead.astype(
        scores.dtype
    )
    return scores + biases
