"""Gradients of attention, and of the ops that tell it where its tokens stand."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.gradients.elementwise import only, unless
from baracuda_actor.gradients.rules import (
    Gradients,
    again,
    arange,
    rule,
    summed_at,
    wide,
    zeros,
)
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Alibi, Rope, ScaledDotProductAttention, dtypes
from baracuda_protocol.attention import Attending, AttentionBackward
from baracuda_protocol.operand import Operand


@rule(ScaledDotProductAttention)
def _attention(
    request: ScaledDotProductAttention, grad: Tensor | None, grad_lse: Tensor | None = None
) -> Gradients:
    output, lse = again(request, return_lse=True)
    grad = zeros(output.shape, output) if grad is None else grad
    fields = {name: value for name, value in vars(request).items() if name != "return_lse"}
    backward = AttentionBackward(**fields, output=output, lse=lse, grad=grad, grad_lse=grad_lse)
    query, key, value = grad.owner.submit(backward)
    return {
        "query": query,
        "key": _per_own_head(request, request.key, key),
        "value": _per_own_head(request, request.value, value),
        **_of_biases(backward),
    }


def _per_own_head(request: Attending, tensor: Operand, grad: Tensor) -> Tensor:
    group = request.group_of(tensor)
    if group == 1:
        return grad
    return grad.reshape(*grad.shape[:-3], tensor.shape[-3], group, *grad.shape[-2:]).sum(-3)


def _of_biases(request: AttentionBackward) -> Gradients:
    """Those of a mask and of slopes, which store every score if they are asked for."""
    mask = request.attn_mask
    if request.alibi_slopes is None and (mask is None or dtypes.is_exact(mask.dtype)):
        return {}
    lengths, grad = _lengths(request), wide(request.grad)
    key, value = (_per_query_head(request, x, lengths) for x in (request.key, request.value))
    scores = ops.matmul(wide(request.query), key.mT) * request.score_scale()
    scores = _biased(request, scores.broadcast_to((*grad.shape[:-1], key.shape[-2])), lengths)
    weights = unless(ops.all(scores == -math.inf, -1, True), scores.softmax(-1))
    by_weights = ops.matmul(grad, value.mT)
    means = (weights * by_weights).sum(-1)
    means = means if request.grad_lse is None else ops.sub(means, request.grad_lse)
    by_scores = weights * (by_weights - means[..., None])
    by_slopes = (by_scores * _ahead(request, lengths)).sum((-2, -1))
    return {"attn_mask": by_scores, "alibi_slopes": by_slopes}


def _lengths(request: Attending) -> Any:
    """The number of keys in each sequence, shaped to broadcast against the scores."""
    keys, given = request.key.shape[-2], request.kv_lengths
    if given is None:
        return keys
    # Looking them up is what refuses a length that is out of range.
    checked = ops.index_select(arange(keys + 1, given), 0, ops.reshape(given, -1))
    return checked.reshape(len(checked), *[1] * (len(request.batch_shape()) + 1))


def _per_query_head(request: Attending, tensor: Operand, lengths: Any) -> Tensor:
    """A key or a value, with zeros for whatever lies past a sequence's end."""
    x, group = wide(tensor), request.group_of(tensor)
    if group > 1:
        x = x.unsqueeze(-3).broadcast_to((*x.shape[:-2], group, *x.shape[-2:])).flatten(-4, -3)
    return x if request.kv_lengths is None else only(arange(x.shape[-2], x)[:, None] < lengths, x)


def _ahead(request: Attending, lengths: Any) -> Tensor:
    """How far each key stands past each query."""
    queries, keys = (arange(x.shape[-2], x) for x in (request.query, request.key))
    ahead = keys - queries[:, None]
    return ahead - (lengths - len(queries)) if request.causal_align == "bottom_right" else ahead


def _biased(request: Attending, scores: Tensor, lengths: Any) -> Tensor:
    ahead, mask, (before, after) = _ahead(request, lengths), request.attn_mask, request.reach()
    is_seen = (arange(scores.shape[-1], scores) < lengths) & (ahead >= -before) & (ahead <= after)
    if request.alibi_slopes is not None:
        scores = scores + ops.cast(request.alibi_slopes, scores.dtype)[..., None, None] * ahead
    if mask is not None and dtypes.is_exact(mask.dtype):
        is_seen = ops.logical_and(is_seen, mask)
    elif mask is not None:
        scores = ops.add(scores, mask)
    return ops.where(is_seen, scores, -math.inf)


@rule(Alibi)
def _alibi(request: Alibi, grad: Tensor) -> Gradients:
    queries, keys = grad.shape[-2:]
    terms = wide(grad) * (arange(keys, grad) - arange(queries, grad)[:, None])
    return {"scores": grad, "slopes": terms.sum((-2, -1))}


@rule(Rope)
def _rope(request: Rope, grad: Tensor) -> Gradients:
    """The gradient is turned back by the same angles."""
    if request.sin is not None:
        back = again(request, input=grad, sin=ops.neg(request.sin))
        return {"input": back, **_by_tables(request, request.sin, grad)}
    tokens = request.as_bhsd(grad.layout).shape[2]
    positions = arange(tokens, grad) if request.positions is None else request.positions
    return {"input": again(request, input=grad, positions=-ops.cast(positions, "int64"))}


def _pairs(request: Rope, tensor: Operand) -> tuple[Tensor, Tensor]:
    x, half = wide(tensor), tensor.shape[-1] // 2
    if request.pairing == "half":
        return x[..., :half], x[..., half:]
    return x[..., ::2], x[..., 1::2]


def _by_tables(request: Rope, table: Operand, grad: Tensor) -> Gradients:
    (a, b), (by_a, by_b) = _pairs(request, request.input), _pairs(request, grad)
    positions = request.positions

    def gathered(terms: Tensor) -> Tensor:
        by_token = terms.sum(request.layout.index("h"))
        if table.ndim == 3:
            return by_token if by_token.ndim == 3 else by_token[None]
        places = arange(by_token.shape[-2], grad) if positions is None else positions
        places = ops.reshape(places, places.shape[1 - by_token.ndim :])
        keys = places.broadcast_to(by_token.shape[:-1]).flatten()
        return summed_at(by_token.flatten(0, -2), 0, keys, table.shape[0])

    return {"cos": gathered(by_a * a + by_b * b), "sin": gathered(by_b * a - by_a * b)}
