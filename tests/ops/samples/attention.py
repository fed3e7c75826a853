"""Rows of the attention family.

Each dtype, head size and set of options is a slow compile, so most samples vary only the rest.
"""

from functools import partial

import numpy as np
import torch
from pydantic import ValidationError
from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, INF, NAN, Input, given, spread
from tests.ops.rows import Op, call

# One dtype for the tensor-core kernels and one for the plain one.
KERNELS = ("float16", "float32")
BOTTOM_RIGHT = {"is_causal": True, "causal_align": "bottom_right"}


def attend(dtype, queries=111, keys=111, size=64, batch=(2, 3), layout="dense", **options):
    """`kv_batch` and `value_size` are for a key and a value that differ from the query."""
    kv_batch, value_size = options.pop("kv_batch", batch), options.pop("value_size", size)
    shapes = (*batch, queries, size), (*kv_batch, keys, size), (*kv_batch, keys, value_size)
    return call(*(Input(shape, dtype, layout=layout) for shape in shapes), **options)


def with_holes(rng, shape, dtype):
    """A mask that hides keys at random, the first two thirds of one row, and all of another."""
    seen = rng.random(shape) < 0.7
    if len(shape) > 1 and shape[-2] > 2:
        seen[..., 1, :] = seen[..., 2, : 2 * shape[-1] // 3] = False
    return seen if dtype == "bool" else np.where(seen, rng.standard_normal(shape), -INF)


def padding(rng, shape, dtype):
    """The mask that language models build, with the lowest finite number in place of -inf."""
    lowest = torch.finfo(getattr(torch, dtype)).min
    return np.where(np.arange(shape[-1]) < 70, lowest, np.zeros(shape))


def basic(dtype):
    yield attend(dtype)
    yield attend(dtype, 300, 300, is_causal=True, batch=(1, 2))


def head_sizes():
    yield from (attend("float16", 19, 111, size) for size in (8, 19, 32, 80, 256, 320))
    yield attend("bfloat16", 300, 989, 128, (1, 2))
    yield attend("bfloat16", 300, 300, 128, (1, 2), is_causal=True)
    yield from (attend("float32", 19, 111, size) for size in (19, 320))
    yield attend("float16", 19, 111, 64, value_size=24)
    yield attend("bfloat16", 19, 111, 32, value_size=128)
    yield attend("float32", 19, 111, 8, value_size=80)


def shapes(dtype):
    for queries, keys in [(1, 1), (1, 989), (19, 1), (19, 300), (300, 19), (128, 256), (989, 989)]:
        yield attend(dtype, queries, keys, batch=(1, 2))
    yield from (attend(dtype, *lengths) for lengths in [(19, 0), (0, 19)])
    yield from (attend(dtype, 19, 33, batch=batch) for batch in [(), (3,), (2, 2, 3), (0, 3)])
    yield from (attend(dtype, 19, 33, kv_batch=batch) for batch in [(1, 3), (2, 1), (3,), ()])
    yield attend(dtype, 19, 33, batch=(1, 3), kv_batch=(2, 1))
    for heads in (1, 2, 6):
        yield attend(dtype, 19, 111, batch=(2, 6), kv_batch=(2, heads), enable_gqa=True)
    for layout in ("heads_inside", "batches_swapped", "padded", "upside_down", "broadcast"):
        yield attend(dtype, 19, 111, layout=layout)
    yield from (attend(dtype, 19, 111, layout=x) for x in ("offset", "transposed", "flipped"))
    yield from (attend(dtype, 19, 111, scale=scale) for scale in (0.7, -0.2, 0.0, 1e-50))
    yield from (attend(dtype, 2, 3, 8, batch) for batch in [(66_000, 1), (1, 66_000)])
    # These scores overflow both a half and a plain exponential.
    yield call(*[Input((2, 111, 64), dtype, spread(0, 100))] * 3)


def masks(dtype):
    for shape in [(2, 3, 19, 111), (19, 111), (2, 1, 1, 111), (3, 19, 1)]:
        yield attend(dtype, 19, 111, attn_mask=Input(shape, "bool", with_holes))
        yield attend(dtype, 19, 111, attn_mask=Input(shape, dtype, with_holes))
    yield attend(dtype, 130, 300, attn_mask=Input((130, 300), "bool", with_holes, "transposed"))
    yield attend(dtype, 130, 300, attn_mask=Input((130, 300), dtype, with_holes, "offset"))
    yield attend(dtype, 19, 111, attn_mask=Input((2, 1, 1, 111), dtype, padding))
    shared = {"batch": (2, 4), "kv_batch": (2, 2), "enable_gqa": True}
    yield attend(dtype, 19, 111, **shared, attn_mask=Input((4, 19, 111), "bool", with_holes))


def positions(dtype):
    for queries, keys in [(1, 111), (19, 300), (300, 19), (111, 989)]:
        yield attend(dtype, queries, keys, batch=(1, 2), is_causal=True)
        yield attend(dtype, queries, keys, batch=(1, 2), **BOTTOM_RIGHT)
    for window in (1, 70, (19, 0), (0, 130), (1000, 3)):
        yield attend(dtype, 300, 300, batch=(1, 2), window=window)
    yield attend(dtype, 300, 19, window=5)
    yield attend(dtype, 111, 989, batch=(1, 2), window=130, **BOTTOM_RIGHT)
    lengths = given([300, 0, 1, 111, 128], "int32")
    yield attend(dtype, 19, 300, batch=(5, 2), kv_lengths=lengths)
    yield attend(dtype, 19, 300, batch=(5,), kv_lengths=lengths, **BOTTOM_RIGHT)
    for length in (34, -1):
        sample = attend(dtype, 19, 33, kv_lengths=given([5, length], "int32"))
        yield sample.raises(f"kv_lengths holds {length}.* 33 keys", IndexOutOfRangeError)


def extras(dtype):
    slopes = given([0.5, 0.1, 0.01])
    yield attend(dtype, 111, 300, alibi_slopes=slopes, **BOTTOM_RIGHT)
    yield from (attend(dtype, 19, keys, return_lse=True) for keys in (0, 1, 300))


def everything(dtype):
    return attend(
        dtype,
        111,
        300,
        batch=(3, 4),
        kv_batch=(3, 2),
        layout="heads_inside",
        attn_mask=Input((111, 300), "float32", with_holes),
        scale=0.2,
        enable_gqa=True,
        kv_lengths=given([300, 70, 0], "int64", "stepped"),
        alibi_slopes=given([0.5, 0.25, 0.125, 0], dtype, "flipped"),
        window=90,
        return_lse=True,
        **BOTTOM_RIGHT,
    )


def drifting(rng, shape, dtype):
    """Scores that swing widely along the keys, so that a row's peak rises from either end."""
    return 0.3 * rng.standard_normal(shape) + 2 * np.sin(np.arange(shape[-2]) / 150)[:, None]


def long_sequences():
    """Hopper's kernel takes these."""
    long = partial(attend, "float16", 200, 300)
    yield from (long(size, (2,)) for size in (8, 19, 80, 256))
    yield from (long(size, (2,), value_size=other) for size, other in [(192, 128), (64, 21)])
    yield from (long(layout=x) for x in ("heads_inside", "padded", "offset", "transposed"))
    yield from (long(kv_batch=batch) for batch in [(1, 3), (2, 1), ()])
    yield long(batch=(1, 3), kv_batch=(2, 1))
    yield long(batch=(2, 6), kv_batch=(2, 2), enable_gqa=True, is_causal=True)
    yield long(return_lse=True, window=(150, 20))
    yield long(alibi_slopes=given([0.5, 0.1, 0.01]), **BOTTOM_RIGHT)
    yield long(scale=-0.2)
    yield long(attn_mask=Input((2, 1, 1, 300), "float16", padding))
    yield from (long(attn_mask=Input((3, 200, 300), x, with_holes)) for x in ("bool", "float16"))
    yield attend("float16", 989, 130, batch=(2,), return_lse=True, **BOTTOM_RIGHT)
    yield long(batch=(5, 2), kv_lengths=given([300, 0, 1, 111, 128], "int32"), **BOTTOM_RIGHT)
    yield long(kv_lengths=given([5, 301], "int32")).raises("holds 301", IndexOutOfRangeError)
    swinging = [Input((2, length, 64), "float16", drifting) for length in (200, 989, 989)]
    yield call(*swinging, return_lse=True)
    # There are more tiles than multiprocessors, so each block takes several.
    yield long(8, (3, 50))
    yield attend("float16", 200, 130, 8, (3, 50), **BOTTOM_RIGHT)
    yield attend("float16", 130, 130, 80, (75,), is_causal=True)


def not_a_number(dtype):
    """NaN in one query spoils that row alone."""

    def one_nan(rng, shape, dtype):
        queries = rng.standard_normal(shape)
        queries[0, 3, 5] = NAN
        return queries

    return call(Input((2, 19, 64), dtype, one_nan), *[Input((2, 111, 64), dtype)] * 2)


def mistakes():
    x = Input((2, 4, 5, 8))
    yield call(x, Input((2, 4, 5, 9)), x).refused("do not fit")
    yield call(x, x, Input((2, 4, 6, 8))).raises("do not fit")
    yield call(*[Input((8,))] * 3).refused("do not fit")
    yield call(x, x, Input(x.shape, "float16")).refused("value is float16")
    yield call(*[Input(x.shape, "int32")] * 3).raises("int32")
    yield call(x, *[Input((2, 2, 5, 8))] * 2).refused("do not broadcast")
    yield call(x, *[Input((2, 3, 5, 8))] * 2, enable_gqa=True).refused("cannot share")
    yield call(x, x, x, Input((5, 6), "bool")).refused("does not broadcast")
    yield call(x, x, x, Input((5, 5), "int32")).raises("attn_mask is int32")
    yield call(x, x, x, dropout_p=0.1).raises("dropout_p")
    yield call(x, x, x, kv_lengths=given([5], "int32")).raises("kv_lengths has shape")
    yield call(x, x, x, kv_lengths=given([5, 5])).raises("kv_lengths is float32")
    yield call(x, x, x, alibi_slopes=Input((2,))).raises("alibi_slopes has shape")
    yield from (call(x, x, x, window=w).raises("window") for w in (0, (-1, 2), (1, 2, 3)))
    yield call(x, x, x, causal_align="left").raises("causal_align", ValidationError)


def samples():
    yield from head_sizes()
    yield from long_sequences()
    for dtype in KERNELS:
        for group in (shapes, masks, positions, extras):
            yield from group(dtype)
        yield not_a_number(dtype)
    yield from map(everything, ("bfloat16", "float64"))
    yield from mistakes()


def score_bias(query, key, attn_mask=None, is_causal=False, causal_align="top_left", **options):
    """Our options, spelled as the one additive mask that PyTorch takes."""
    queries, keys = query.shape[-2], key.shape[-2]
    lengths = torch.tensor(keys)
    if "kv_lengths" in options:
        lengths = options["kv_lengths"].reshape(-1, *[1] * (query.ndim - 1))
    own = torch.arange(queries)[:, None] + (lengths - queries) * (causal_align == "bottom_right")
    ahead = torch.arange(keys) - own
    window = options.get("window", INF)
    left, right = window if isinstance(window, tuple) else (window - 1, window - 1)
    seen = (
        (torch.arange(keys) < lengths) & (-left <= ahead) & (ahead <= (0 if is_causal else right))
    )
    bias = torch.where(seen, 0.0, -INF).double()
    if "alibi_slopes" in options:
        bias = bias + options["alibi_slopes"][:, None, None].double() * ahead
    if attn_mask is not None:
        bias = bias + (attn_mask if attn_mask.is_floating_point() else attn_mask.log())
    return bias


def per_query_head(query, tensor, enable_gqa=False, **options):
    return (
        tensor.repeat_interleave(query.shape[-3] // tensor.shape[-3], -3) if enable_gqa else tensor
    )


def products(query, key, scale=None, **options):
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return scale * query.double() @ per_query_head(query, key, **options).double().mT


def attention(query, key, value, attn_mask=None, **options):
    dtype = torch.promote_types(query.dtype, torch.float32)
    bias = score_bias(query, key, attn_mask, **options)
    shared = {name: options[name] for name in ("scale", "enable_gqa") if name in options}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        output = functional.scaled_dot_product_attention(
            query, key, value, bias.to(dtype), **shared
        )
    if not options.get("return_lse"):
        return output
    return output, (products(query, key, **options) + bias).logsumexp(-1).to(dtype)


def error(eps, expected, query, key, value, attn_mask=None, **options):
    """A probability is off by the roundings of its score, and by one to the dtype of `value`."""
    bias = score_bias(query, key, attn_mask, **options)
    weights = (products(query, key, **options) + bias).softmax(-1).nan_to_num(0)
    size = products(query.abs(), key.abs(), **options).abs() + bias.abs()
    drift = 8 * eps.computed * (4 + (weights * size).nansum(-1, keepdim=True))
    if expected.ndim < weights.ndim:
        return drift[..., 0]  # The log-sum-exp.
    return (eps.stored + drift) * (weights @ per_query_head(query, value, **options).abs())


OPS = [Op("scaled_dot_product_attention", attention, FLOATS, basic, samples(), error)]
