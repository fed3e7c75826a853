"""PyTorch's side of the ops whose references in the table have no gradient, or not ours."""

import torch
from torch.nn import functional

from tests.gradients import attention
from tests.ops.samples import quant, random, sort
from tests.ops.table import OPS


def straight_through(value, source):
    return value.detach() + (source - source.detach())


def gumbel_softmax(logits, tau=1, hard=False, dim=-1, **stream):
    """As in PyTorch, the hard form has the gradient of the soft one."""
    return random.gumbel_softmax(logits, tau, False, dim, **stream)


def topk(x, k, dim=-1, largest=True, sorted=True):
    indices = sort.topk(x, k, dim, largest)[1]
    return x.gather(dim, indices), indices


def with_corner(scatter):
    """PyTorch has no gradient for a `src` that is larger than the index."""

    def scattered(input, dim, index, src):
        if torch.is_tensor(src) and src.ndim == index.ndim:
            src = src[tuple(map(slice, index.shape))]
        return scatter(input, dim, index, src)

    return scattered


def segment_reduce(input, segment_ids, num_segments, op, sorted=False):
    """`scatter_reduce` counts what a segment held before among its ties, so these start as NaN."""
    blank = input.new_full((num_segments, *input.shape[1:]), torch.nan)
    if op not in ("max", "min"):
        return OPS["segment_reduce"].reference(input, segment_ids, num_segments, op)
    index = segment_ids.long().reshape(-1, *[1] * (input.ndim - 1)).expand(input.shape)
    return blank.scatter_reduce(0, index, input, f"a{op}", include_self=False)


def group_norm(x, num_groups, weight=None, bias=None, eps=1e-5):
    """PyTorch's backward fails for a bias without a weight."""
    weight = x.new_ones(x.shape[1]) if weight is None else weight
    return functional.group_norm(x, num_groups, weight, bias, eps)


def codes(x, scale, zero_point, low, high):
    steps = x / scale
    rounded = straight_through(steps.round(), steps) + zero_point
    return torch.where(
        (low <= rounded) & (rounded <= high), rounded, rounded.detach().clamp(low, high)
    )


def quantize(x, scale, zero_point=0, dtype=torch.int8, granularity="tensor", axis=0):
    rows, scale, zero_point, back = quant.as_channels(x, scale, zero_point, granularity, axis)
    low = 0 if zero_point.max() > 127 else -128  # The dtype has been widened.
    return back(codes(rows, scale[:, None], zero_point[:, None], low, low + 255))


def fake_quantize(x, scale, zero_point=0, quant_min=-128, quant_max=127):
    if not torch.is_tensor(scale):
        return quant.fake_quantize(x, scale, zero_point, quant_min, quant_max)
    return (codes(x, scale, zero_point, quant_min, quant_max) - zero_point) * scale


REFERENCES = {
    "cbrt": lambda x: torch.where(x < 0, -1, 1) * torch.where(x < 0, -x, x) ** (1 / 3),
    "fake_quantize": fake_quantize,
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "fma": lambda a, b, c: a * b + c,
    "group_norm": group_norm,
    "gumbel_softmax": gumbel_softmax,
    # PyTorch's own slope is 1/6 as a float32.
    "hardsigmoid": lambda x: functional.relu6(x + 3) / 6,
    "quantize": quantize,
    "scaled_dot_product_attention": attention.reference,
    "scatter": with_corner(torch.scatter),
    "scatter_add": with_corner(torch.scatter_add),
    "segment_reduce": segment_reduce,
    "topk": topk,
    # In 2.11, PyTorch's own gradient runs on past the diagonal of a tall matrix.
    "trace": lambda x: x.diagonal().sum(),
}
