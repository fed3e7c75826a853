"""The ops around attention that only move memory."""

from functools import partial

import torch

from baracuda_actor import ops
from benchmarks.case import Case, normal

HEADS, TOKENS = (8, 32, 4096, 128), (32, 8, 4096, 128)
SCORES = (4, 16, 2048, 2048)


def angles(x: torch.Tensor) -> torch.Tensor:
    *_, tokens, depth = x.shape
    count = partial(torch.arange, device=x.device, dtype=torch.float32)
    return count(tokens)[:, None] * 10000 ** (count(depth // 2) * (-2 / depth))


def with_tables(dtype: torch.dtype) -> list[torch.Tensor]:
    (x,) = normal(HEADS)(dtype)
    return [x, angles(x).cos(), angles(x).sin()]


def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def adjacent_rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    a, b = x[..., ::2], x[..., 1::2]
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2).to(x.dtype)


def alibi(scores: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    places = torch.arange(scores.shape[-1], device=scores.device)
    return scores + slopes[:, None, None] * (places - places[:, None])


def caches_and_tokens(dtype: torch.dtype) -> list[torch.Tensor]:
    cache = (*TOKENS[:2], TOKENS[2] + 64, TOKENS[3])
    offsets = torch.arange(TOKENS[0], device="cuda")
    return [*normal(cache, cache, TOKENS, TOKENS)(dtype), offsets]


def append(key_cache, value_cache, key, value, offsets):
    sequences = torch.arange(len(key), device=key.device)[:, None]
    places = offsets[:, None] + torch.arange(key.shape[2], device=key.device)
    key_cache[sequences, :, places] = key.transpose(1, 2)
    value_cache[sequences, :, places] = value.transpose(1, 2)
    return key_cache, value_cache


CASES = [
    Case(
        "`rope`, 8 x 32 x 4096 x 128, against given tables",
        with_tables,
        lambda x, cos, sin: ops.rope(x),
        rope,
        share=0.85,
    ),
    Case(
        "`rope` of adjacent pairs by tables, 8 x 32 x 4096 x 128",
        with_tables,
        lambda x, cos, sin: ops.rope(x, cos=cos, sin=sin, pairing="adjacent"),
        adjacent_rope,
        share=0.85,
    ),
    Case(
        "`alibi`, 4 x 16 x 2048 x 2048", normal(SCORES, SCORES[1:2]), ops.alibi, alibi, share=0.85
    ),
    Case(
        "`kv_cache_append`, 32 x 8 x 4096 x 128",
        caches_and_tokens,
        ops.kv_cache_append,
        append,
        share=0.85,
        moved=lambda key_cache, value_cache, key, value, offsets: 2 * (key.nbytes + value.nbytes),
        invariant=lambda keys, values: keys + values,
        reference=lambda keys, values, *rest: append(keys.clone(), values.clone(), *rest),
    ),
]
