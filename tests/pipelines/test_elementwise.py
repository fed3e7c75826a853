"""Elementwise ops fuse with their neighbours, and round as they do alone."""

import numpy as np
import pytest

from baracuda_actor import ops
from baracuda_actor.pipelines.passes import optimise
from tests.pipelines.support import spec, traced


def activations(x, y, number):
    """Products meet sums on both sides of each op, where a compiler would like to contract them."""
    total = x
    for op in (ops.hardswish, ops.softshrink, ops.tanhshrink, ops.mish, ops.selu, ops.gelu):
        total = op(total * y) + number
    return ops.geglu(ops.swiglu(total, x), y) - ops.leaky_relu(ops.exp(y))


def sums(x, y, number):
    mixed = ops.lerp(x * y, ops.cube(y), number)
    mixed = ops.frac(ops.affine(mixed, number, 2) * y)
    return ops.fma(ops.addcmul(mixed, x, y, value=0.3), x, ops.round(y, decimals=1))


def choices(x, y, number):
    mask = ops.isnan(ops.log(x)) & ~(y > number) | ops.logical_not(ops.floor(y))
    bounded = ops.clamp(ops.clamp(x, max=number), ops.nextafter(y, x), 2)
    return ops.masked_fill(ops.copysign(bounded, y), mask, number)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("function", [activations, sums, choices])
async def test_a_chain_is_one_kernel_that_equals_its_ops(gpu, function, dtype):
    one = spec(7, 111, dtype=dtype)
    nodes = optimise(traced(function, one, one, float)).nodes
    assert [node.request.op_name() for node in nodes] == ["parameter", "fused"]
    arrays = np.random.default_rng(0).standard_normal((2, 7, 111))
    x, y = [await gpu.upload(array, dtype) for array in arrays]
    fused, alone = gpu.pipeline(function)(x, y, 0.3), function(x, y, 0.3)
    assert (await fused.numpy()).tobytes() == (await alone.numpy()).tobytes()
