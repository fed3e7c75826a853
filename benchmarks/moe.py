"""A mixture of experts, against a loop over the experts in PyTorch."""

import itertools
from collections.abc import AsyncIterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.bandwidth import SETTINGS, rounds_of
from benchmarks.contest import check_agreement, randn
from benchmarks.row import Row
from benchmarks.timing import in_turns, queued, synchronised

EXPERTS, TOP, INPUTS, OUTPUTS = 64, 8, 2048, 1024
TOKENS, TARGET = (1, 512), 3.0
ROUTINGS = 16
"""They take turns, so that the dense experts of a lone token are not in L2."""


def loop(x, experts, ids, weights):
    """It sorts once, waits for the device once, and multiplies only by the chosen experts."""
    if len(x) == 1:
        products = torch.cat([F.linear(x, experts[expert]) for expert in ids[0].tolist()])
        return weights @ products
    chosen, order = ids.flatten().sort()
    counts = torch.searchsorted(chosen, torch.arange(EXPERTS + 1, device="cuda")).diff().tolist()
    parts = zip(x[order // TOP].split(counts), experts, counts, strict=True)
    in_order = torch.cat([F.linear(rows, expert) for rows, expert, count in parts if count])
    products = torch.empty_like(in_order).index_copy_(0, order, in_order)
    return (weights[:, None] @ products.view(*ids.shape, -1)).squeeze(1)


def routed(tokens: int) -> list[torch.Tensor]:
    scores, ids = randn(tokens, EXPERTS).topk(TOP)
    return [randn(tokens, INPUTS, dtype=torch.bfloat16), ids, scores.softmax(-1).bfloat16()]


async def packed_experts(gpu: ba.Service) -> ba.Tensor:
    """Random blocks of Q4_0: a float16 scale, and 16 bytes of codes."""
    blocks = np.random.default_rng(0).integers(0, 2**16, (EXPERTS, OUTPUTS, INPUTS // 32, 9), "u2")
    blocks[..., 0] = np.float16(0.01).view("u2")
    return await gpu.upload(blocks.view("u1").reshape(EXPERTS, OUTPUTS, -1), "Q4_0")


async def times(gpu: ba.Service, packed: ba.Tensor, tokens: int) -> list[float]:
    """Of ours with dense experts, of ours with the same ones packed, and of the loop."""
    dense = await ops.gguf_dequantize(packed, "bfloat16")
    separate = torch.from_dlpack(dense).unbind()
    routings = [routed(tokens) for _ in range(ROUTINGS)]
    theirs = itertools.cycle(routings)
    mine = itertools.cycle([[await gpu.from_dlpack(x) for x in one] for one in routings])

    def call(function, experts, turns):
        x, ids, weights = next(turns)
        return function(x, experts, ids, weights)

    ours = [partial(call, ops.moe_linear, experts, mine) for experts in (dense, packed)]
    peer = partial(call, loop, separate, theirs)
    for one in ours:
        check_agreement("moe_linear", torch.from_dlpack(await one()), peer(), 1e-2)
    timers = [*(partial(queued, gpu, one) for one in ours), partial(synchronised, peer)]
    return await in_turns([await rounds_of(timer) for timer in timers], 15)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda", SETTINGS) as gpu:
        experts = await packed_experts(gpu)
        for tokens in TOKENS:
            dense, packed, peer = await times(gpu, experts, tokens)
            name = f"{TOP} of {EXPERTS} experts of {OUTPUTS} x {INPUTS}, {tokens} x bfloat16"
            yield Row(f"`moe_linear`, {name}, against a loop", "us", dense, peer, TARGET)
            yield Row("the same with Q4_0 experts, against that loop", "us", packed, peer, TARGET)
