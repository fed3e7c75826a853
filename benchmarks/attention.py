"""Attention, against PyTorch's flash kernel."""

from collections.abc import AsyncIterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_actor as ba
from benchmarks.case import twins
from benchmarks.contest import contest, randn
from benchmarks.row import Row

CASES = [
    ("attention, bfloat16, 4 x 16 x 4096 x 128, against flash", False, 0.75),
    ("the same, causal", True, None),
]


async def rows() -> AsyncIterator[Row]:
    heads = [randn(4, 16, 4096, 128, dtype=torch.bfloat16) for _ in range(3)]
    async with ba.Service("cuda") as gpu:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            for name, is_causal, target in CASES:
                functions = twins("scaled_dot_product_attention", is_causal=is_causal)
                yield await contest(gpu, name, *functions, heads, target, tolerance=1e-2)
