"""Random GGUF blocks, and their values as the `gguf` package reads them."""

import gguf
import numpy as np

FACTORS = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "Q8_K": [0],
}
"""Where a block has its floating-point numbers, which must be finite."""


def random_blocks(rng, name, *shape):
    """The bytes of weights of this shape. Every bit but those of the factors is random."""
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    *outer, columns = shape
    blocks = rng.integers(0, 256, (*outer, columns // weights, size), np.uint8)
    for place in FACTORS[name]:
        factors = 0.01 * rng.standard_normal((*blocks.shape[:-1], 1))
        stored = factors.astype(np.float32 if name == "Q8_K" else np.float16).view(np.uint8)
        blocks[..., place : place + stored.shape[-1]] = stored
    return blocks.reshape(*outer, columns // weights * size)


def values_of(blocks, name):
    if name != "Q8_K":
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
    fields = blocks.view([("scale", "<f4"), ("codes", "i1", 256), ("sums", "<i2", 16)])
    return (fields["scale"][..., None] * fields["codes"]).reshape(*blocks.shape[:-1], -1)
