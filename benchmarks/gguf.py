"""One row times packed weights, as the share of a copy's bandwidth at which it reads them."""

import itertools
import math
from collections.abc import AsyncIterator
from functools import partial

import numpy as np
import torch

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol.block_formats import FORMATS
from benchmarks.bandwidth import SETTINGS, copy_rate, rounds_of
from benchmarks.contest import COLD, check_agreement, randn
from benchmarks.row import Row
from benchmarks.timing import in_turns, queued
from tests.ops.blocks import random_blocks, values_of

OUTPUTS, INPUTS, DISTINCT_ROWS = 14336, 4096, 512
COMMON, COMMON_SHARE, OTHER_SHARE = ("Q4_0", "Q4_K", "Q6_K", "Q8_0"), 0.65, 0.45


async def measure(gpu: ba.Service, name: str) -> tuple[int, float]:
    """The bytes of the weights in a file, and the microseconds of a product."""
    distinct = random_blocks(np.random.default_rng(0), name, DISTINCT_ROWS, INPUTS)
    blocks = np.tile(distinct, (OUTPUTS // DISTINCT_ROWS, 1))
    weight = await gpu.upload(blocks, name)
    copies = itertools.cycle([weight.clone() for _ in range(math.ceil(COLD / blocks.nbytes))])
    theirs = randn(1, INPUTS, dtype=torch.bfloat16)
    x = await gpu.from_dlpack(theirs)

    def product() -> ba.Tensor:
        return ops.gguf_linear(x, next(copies))

    expected = theirs.float() @ torch.from_numpy(values_of(distinct, name)).cuda().T
    expected = expected.repeat(1, OUTPUTS // DISTINCT_ROWS)
    check_agreement(name, torch.from_dlpack(await product()), expected, 1e-2)
    (time,) = await in_turns([await rounds_of(partial(queued, gpu, product))], 5)
    return blocks.nbytes, time


async def rows() -> AsyncIterator[Row]:
    rate = await copy_rate()
    async with ba.Service("cuda", SETTINGS) as gpu:
        for name in FORMATS:
            size, time = await measure(gpu, name)
            share = size / time / rate, COMMON_SHARE if name in COMMON else OTHER_SHARE
            yield Row(
                f"`gguf_linear`, one row by {OUTPUTS} x {INPUTS} in {name}", "us", time, share=share
            )
