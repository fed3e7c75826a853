"""One token's attention over a cache, against PyTorch's cuDNN kernel, and with pages."""

from collections.abc import AsyncIterator
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.bandwidth import SETTINGS, rounds_of
from benchmarks.contest import check_agreement, randn, turns
from benchmarks.row import Row
from benchmarks.timing import in_turns, queued, synchronised

HEADS, KV_HEADS, SIZE, PAGE = 32, 8, 128, 16
CASES = [(1, 32768, 1.0), (32, 4096, 0.95)]
MOST_FOR_PAGES = 1.1


def in_pages(cache: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    pages = cache.unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)
    return pages[table.flatten().argsort()].contiguous()


def paged(query, key, value, lengths, table):
    return ops.decode_attention(query, key, value, lengths, page_table=table)


def cudnn(query, key, value, lengths):
    return F.scaled_dot_product_attention(query, key, value, enable_gqa=True)


async def times(gpu: ba.Service, sequences: int, length: int) -> list[float]:
    """Of ours, of ours with shuffled pages, and of cuDNN."""
    query = randn(sequences, HEADS, 1, SIZE, dtype=torch.bfloat16)
    caches = [randn(sequences, KV_HEADS, length, SIZE, dtype=torch.bfloat16) for _ in range(2)]
    lengths = torch.full((sequences,), length, dtype=torch.int32, device="cuda")
    table = torch.randperm(sequences * length // PAGE, device="cuda").int().view(sequences, -1)
    whole, theirs = await turns(gpu, [query, *caches, lengths])
    pages, _ = await turns(gpu, [query, *(in_pages(x, table) for x in caches), lengths, table])
    ours = [lambda: ops.decode_attention(*next(whole)), lambda: paged(*next(pages))]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        expected = cudnn(*next(theirs))
        for call in ours:
            check_agreement("decode_attention", torch.from_dlpack(await call()), expected, 1e-2)
        timers = [partial(queued, gpu, call) for call in ours]
        timers.append(partial(synchronised, lambda: cudnn(*next(theirs))))
        return await in_turns([await rounds_of(timer) for timer in timers], 15)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda", SETTINGS) as gpu:
        for sequences, length, target in CASES:
            whole, pages, peer = await times(gpu, sequences, length)
            name = f"bfloat16, {HEADS} and {KV_HEADS} heads of {SIZE}, {sequences} x {length}"
            yield Row(f"`decode_attention`, {name}, against cuDNN", "us", whole, peer, target)
            name = f"the same in shuffled pages of {PAGE}, against itself with none"
            yield Row(name, "us", pages, whole, round(1 / MOST_FOR_PAGES, 2))
