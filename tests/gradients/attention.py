"""PyTorch's side of attention's gradients, and how far rounding may take ours from them."""

import torch

from tests.ops.inputs import INF
from tests.ops.samples.attention import attention, per_query_head, products, score_bias


def reference(query, key, value, attn_mask=None, return_lse=False, **options):
    """A row that sees no key passes no gradient on, where `logsumexp` would give NaN."""
    output = attention(query, key, value, attn_mask, **options)
    scores = products(query, key, **options) + score_bias(query, key, attn_mask, **options)
    is_blind = (scores == -INF).all(-1, keepdim=True)
    return (output, scores.where(~is_blind, 0).logsumexp(-1)) if return_lse else output


def errors(dtype, grads, query, key, value, attn_mask=None, **options):
    """By field, from roundings that are independent, and so add as squares.

    The output is stored before its backward reads it, and a tensor core takes the weights, and the
    scores' gradients, in that dtype too. Each weight is also off by the roundings of its score.
    """
    stored, computed = (
        torch.finfo(x).eps for x in (dtype, torch.promote_types(dtype, torch.float))
    )
    keys, values = (per_query_head(query, x, **options) for x in (key, value))
    bias = score_bias(query, key, attn_mask, **options)
    weights = (products(query, key, **options) + bias).softmax(-1).nan_to_num(0)
    sizes = products(query.abs(), key.abs(), **options).abs() + bias.abs()
    rounding = 2 * stored + 4 * computed * (weights * sizes).nansum(-1, keepdim=True)

    grad, grad_lse = grads[0], sum(x[..., None] for x in grads[1:])
    by_weights = grad @ values.mT
    by_scores = weights * (by_weights - (weights * by_weights).sum(-1, keepdim=True) + grad_lse)
    of_mean = rounding**2 * (grad**2 * (weights @ values**2)).sum(-1, keepdim=True)
    of_scores = (rounding * by_scores) ** 2
    scale = options.get("scale", query.shape[-1] ** -0.5)
    squares = {
        "query": (query, scale**2 * (of_scores @ keys**2 + of_mean * (weights @ keys) ** 2)),
        "key": (key, scale**2 * (of_scores + of_mean * weights**2).mT @ query**2),
        "value": (value, (rounding * weights).mT ** 2 @ grad**2),
    }
    return {
        name: summed_to(*pair, **options).nan_to_num(0).sqrt() for name, pair in squares.items()
    }


def summed_to(tensor, terms, enable_gqa=False, **options):
    if enable_gqa:
        terms = terms.unflatten(-3, (tensor.shape[-3], -1)).sum(-3)
    return terms.sum_to_size(tensor.shape)
