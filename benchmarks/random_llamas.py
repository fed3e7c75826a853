"""Engines of `examples/llm` over random weights, in the shapes of real models."""

from functools import cache
from typing import NamedTuple

import numpy as np

import baracuda_actor as ba
from examples import llm
from examples.llm.loading import frequencies

CONTEXT, DTYPE, SPREAD = 1024, "bfloat16", 0.02
DISTINCT_ROWS = 256
BLOCKS = {"Q4_0": (32, 18, 0, 4.6), "Q6_K": (256, 210, 208, 1370)}
"""A block's weights and bytes, where its scale lies, and the spread of what that multiplies."""


class Shape(NamedTuple):
    config: llm.Config
    layers: int
    hidden: int
    vocabulary: int
    format: str | None = None
    output_format: str | None = None
    """Without one, the output is tied to the embedding."""


MODELS = {
    # As in llama.cpp's own Q4_0 files, the output has more bits.
    "Llama-2-7B in Q4_0": Shape(
        llm.Config(32, 32, 128, 1e-5, 4096, "adjacent"), 32, 11008, 32000, "Q4_0", "Q6_K"
    ),
    "Llama-3.2-1B in bfloat16": Shape(llm.Config(32, 8, 64, 1e-5, 131072), 16, 8192, 128256),
}


@cache
def random_blocks(format: str, rows: int, columns: int) -> np.ndarray:
    weights, size, scale_at, spread = BLOCKS[format]
    random, shape = np.random.default_rng(0), (DISTINCT_ROWS, columns // weights)
    blocks = random.integers(0, 256, (*shape, size), np.uint8)
    scales = random.choice([-1, 1], (*shape, 1)) * SPREAD / spread
    blocks[..., scale_at : scale_at + 2] = scales.astype(np.float16).view(np.uint8)
    return np.resize(blocks, (rows, shape[1] * size))


async def random_engine(gpu: ba.Service, shape: Shape, slots: int = 1) -> llm.Engine:
    """It has no stop tokens. The service should have `llm.SETTINGS`."""
    config = shape.config
    width = config.heads * config.head_size

    async def matrix(rows: int, columns: int, format: str | None = shape.format) -> ba.Tensor:
        if format is None:
            return await (gpu.randn(rows, columns, dtype=DTYPE) * SPREAD)
        return await gpu.upload(random_blocks(format, rows, columns), format)

    async def layer() -> llm.Layer:
        return llm.Layer(
            attention_norm=gpu.ones(width, dtype=DTYPE),
            query_key_value=[await matrix(width + 2 * config.kv_heads * config.head_size, width)],
            attention_out=await matrix(width, width),
            mlp_norm=gpu.ones(width, dtype=DTYPE),
            gate_up=[await matrix(2 * shape.hidden, width)],
            down=await matrix(width, shape.hidden),
        )

    output = embedding = await matrix(shape.vocabulary, width)
    if shape.output_format:
        output = await matrix(shape.vocabulary, width, shape.output_format)
    turns = await gpu.upload(frequencies(10_000, config.head_size), "float32")
    layers = [await layer() for _ in range(shape.layers)]
    model = llm.Llama(config, embedding, turns, layers, gpu.ones(width, dtype=DTYPE), output)
    return llm.Engine(llm.Decoder(gpu, model, slots, CONTEXT))
