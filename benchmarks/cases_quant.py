"""The cases of the quant family. PyTorch's peers are written out, so that they can be compiled."""

from functools import partial

import torch

from baracuda_actor import ops
from benchmarks.case import WIDE, Case, normal

GROUP, SCALE = 128, 0.03


def with_scales(count: int, of_codes: bool = False):
    def inputs(dtype):
        (x,) = normal(WIDE)(dtype)
        scales = (torch.rand(WIDE[0], count, device="cuda") + 1) * SCALE
        return quantize(x, scales) if of_codes else x, scales

    return inputs


def quantize(x, scales):
    groups = x.unflatten(1, (scales.shape[1], -1)).float() * (1 / scales[..., None])
    return groups.round().clamp(-128, 127).to(torch.int8).flatten(1)


def dequantize(codes, scales):
    return (codes.unflatten(1, (scales.shape[1], -1)) * scales[..., None]).bfloat16().flatten(1)


def dynamic_quantize(x):
    scales = x.abs().amax(-1, keepdim=True).float() / 127
    return quantize(x, scales), scales


CASES = [
    Case(
        "`quantize` by token, 32768 x 8192",
        with_scales(1),
        partial(ops.quantize, granularity="token"),
        quantize,
        share=0.8,
    ),
    Case(
        f"`dequantize` in groups of {GROUP}, 32768 x 8192",
        with_scales(WIDE[1] // GROUP, of_codes=True),
        partial(ops.dequantize, dtype="bfloat16", granularity="group"),
        dequantize,
        share=0.8,
    ),
    Case(
        "`fake_quantize`, 32768 x 8192",
        normal(WIDE),
        lambda x: ops.fake_quantize(x, SCALE, 3, -128, 127),
        lambda x: torch.fake_quantize_per_tensor_affine(x, SCALE, 3, -128, 127),
        share=0.8,
        compiles=False,
    ),
    Case(
        "`dynamic_quantize`, 32768 x 8192",
        normal(WIDE),
        ops.dynamic_quantize,
        dynamic_quantize,
        share=0.8,
    ),
]
