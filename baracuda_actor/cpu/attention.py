"""Twins of the attention family."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol import ScaledDotProductAttention
from baracuda_protocol.attention import Attending, AttentionBackward
from baracuda_protocol.fused import FusedAttention
from baracuda_protocol.operand import Operand


def _per_query_head(request: Attending, tensor: Operand) -> Array:
    group = request.group_of(tensor)
    return widened(tensor).repeat(group, axis=-3) if group > 1 else widened(tensor)


def _lengths(request: Attending) -> Array:
    """The number of keys in each sequence, shaped to broadcast against the scores."""
    keys = request.key.shape[-2]
    if request.kv_lengths is None:
        return np.asarray([[keys]])
    lengths = within(request, values(request.kv_lengths).astype(np.int64), 0, keys + 1)
    return lengths.reshape(-1, *[1] * (len(request.batch_shape()) + 1))


def _weigh(request: Attending) -> tuple[Array, Array, Array, Array]:
    """The weights, each row's log-sum-exp, and the keys and values, cleared where unseen."""
    query, lengths = widened(request.query), _lengths(request)
    key, value = (_per_query_head(request, tensor) for tensor in (request.key, request.value))
    positions, columns = np.arange(query.shape[-2])[:, None], np.arange(key.shape[-2])[None]
    if request.causal_align == "bottom_right":
        positions = positions + lengths - query.shape[-2]
    before, after = request.reach()
    ahead = columns - positions
    seen = (columns < lengths) & (-before <= ahead) & (ahead <= after)
    key, value = (np.where(seen.any(-2, keepdims=True).mT, x, 0) for x in (key, value))

    scores = request.score_scale() * query @ key.mT
    if request.alibi_slopes is not None:
        slopes = widened(request.alibi_slopes, query.dtype)
        scores = scores + slopes[..., None, None] * ahead.astype(query.dtype)
    if request.attn_mask is not None and request.attn_mask.dtype == bool:
        seen = seen & values(request.attn_mask)
    elif request.attn_mask is not None:
        scores = scores + widened(request.attn_mask)
    scores = np.where(seen, scores, -np.inf)

    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total == 0, 1, total), (peak + np.log(total))[..., 0], key, value


@twin.register
def _attention(request: ScaledDotProductAttention) -> Any:
    weights, lse, _, value = _weigh(request)
    return (weights @ value, lse) if request.return_lse else weights @ value


@twin.register
def _joined_attention(request: FusedAttention) -> Any:
    return _attention(request).swapaxes(-3, -2)


@twin.register
def _gradients(request: AttentionBackward) -> Any:
    (weights, _, key, value), grad = _weigh(request), widened(request.grad)
    means = (grad * widened(request.output)).sum(-1)
    if request.grad_lse is not None:
        means = means - values(request.grad_lse)
    slopes = request.score_scale() * weights * (grad @ value.mT - means[..., None])
    return slopes @ key, slopes.mT @ widened(request.query), weights.mT @ grad
