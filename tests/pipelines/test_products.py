"""The ops around a product of one row run inside its kernel."""

import numpy as np
import pytest

from baracuda_actor import ops
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.passes import optimise
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from tests.ops.blocks import random_blocks
from tests.pipelines.support import spec, traced
from tests.pipelines.test_passes import names

WIDTH, HIDDEN = 1032, 4107
"""Neither fills its last block."""


def norm(x, scales):
    return ops.rms_norm(x, WIDTH, scales, eps=0.25)


def gated(both):
    half = both.shape[-1] // 2
    return ops.swiglu(both[..., half:], both[..., :half])


def block(x, scales, gate_up, down):
    hidden = gated(ops.linear(norm(x, scales), gate_up))
    return x + ops.linear(hidden[..., : down.shape[1]], down)


def shapes(rows=1):
    return (rows, WIDTH), (WIDTH,), (2 * HIDDEN, WIDTH), (WIDTH, HIDDEN - 3)


def optimised(function, rows=1, dtype="bfloat16"):
    return optimise(traced(function, *(spec(*shape, dtype=dtype) for shape in shapes(rows))))


def steps(function, **options):
    return [name for name in names(optimised(function, **options)) if name != "clone"]


def overwritten(x, scales, w, down):
    normed = norm(x, scales)
    x[...] = 0
    return ops.linear(normed, w)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, s, w, d: ops.linear(norm(x, s)[0], w, w[:, 0]), ["rms_norm", "linear"]),
        (lambda x, s, w, d: ops.linear(norm(x, s), w[:WIDTH]) + x, ["rms_norm+linear+bias"]),
        (lambda x, s, w, d: ops.linear(norm(x, s), w[:8]), ["rms_norm", "linear"]),
        (lambda x, s, w, d: ops.linear(norm(x, None), w), ["rms_norm", "linear"]),
        (lambda x, s, w, d: ops.linear(norm(x, s)[:, ::-1], w), ["rms_norm", "linear"]),
        (lambda x, s, w, d: ops.linear(y := norm(x, s), w[:WIDTH]) + y, ["rms_norm", "linear"]),
        (lambda x, s, w, d: (ops.linear(y := norm(x, s), w), y), ["rms_norm", "linear"]),
        (lambda x, s, w, d: gated(ops.linear(x, w)), ["linear+swiglu"]),
        (lambda x, s, w, d: gated(ops.linear(x, w[:WIDTH], s)), ["linear", "swiglu"]),
        (lambda x, s, w, d: gated(ops.linear(x, w)[:, ::-1]), ["linear", "swiglu"]),
        (lambda x, s, w, d: ops.swiglu(ops.linear(x, w[:WIDTH]), x), ["linear", "swiglu"]),
        (lambda x, s, w, d: ops.swiglu(y := ops.linear(x, w), y[:, :1]), ["linear", "swiglu"]),
        (overwritten, ["rms_norm", "assign", "linear"]),
    ],
)
def test_what_joins_a_product(function, expected):
    assert steps(function) == expected


def test_a_block_is_two_kernels_for_one_row_of_narrow_floats():
    kernels = [kernel for node in optimised(block).nodes for kernel in plan_of(node).kernels()]
    cubin = Compiler("sm_80").compile(source_of(kernels))
    assert [k.name.encode() in cubin for k in kernels if "Matvec" in k.name] == [True, True]
    assert steps(block) == ["rms_norm+linear+swiglu", "linear"]
    for options in ({"rows": 2}, {"dtype": "float64"}):
        assert steps(block, **options) == ["rms_norm", "linear", "swiglu", "linear", "add"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
async def test_a_fused_block_gives_what_its_ops_give(gpu, dtype, tolerance):
    random = np.random.default_rng(0)
    spreads = zip(shapes(), (0.5, 1, WIDTH**-0.5, HIDDEN**-0.5), strict=True)
    tensors = [await gpu.upload(random.normal(0, by, shape), dtype) for shape, by in spreads]
    expected = await block(*(ops.cast(one, "float64") for one in tensors)).numpy()
    result = await gpu.pipeline(block)(*tensors).numpy()
    np.testing.assert_allclose(result.astype(np.float64), expected, atol=tolerance)


def packed_block(x, scales, gate_up, down):
    hidden = gated(ops.gguf_linear(ops.rms_norm(x, scales.shape, scales, eps=0.25), gate_up))
    return hidden, ops.gguf_linear(ops.rms_norm(x, scales.shape, scales), down) + x[:, : len(down)]


PACKED = [("Q4_0", 96, "float32"), ("Q6_K", 4096, "bfloat16"), ("Q8_0", 8224, "float32")]


def optimised_packed(name, width, dtype, rows=1):
    weights = (spec(count, dtype=f"{name}x{width}") for count in (2 * HIDDEN, 19))
    vectors = (spec(*shape, dtype=dtype) for shape in [(rows, width), (width,)])
    return optimise(traced(packed_block, *vectors, *weights))


def test_packed_products_take_in_the_same_ops():
    graphs = [optimised_packed(*case) for case in PACKED]
    for graph in graphs:
        assert names(graph) == ["rms_norm+gguf_linear+swiglu", "rms_norm+gguf_linear+bias"]
    kernels = {one for x in graphs for node in x.nodes for one in plan_of(node).kernels()}
    cubin = Compiler("sm_80").compile(source_of(kernels))
    assert [kernel.name.encode() in cubin for kernel in kernels] == [True] * 6
    for case in [("Q4_0", 96, "float32", 2), ("Q4_0", 96, "float64"), ("Q4_0", 65_568, "float32")]:
        assert names(optimised_packed(*case))[:3] == ["rms_norm", "gguf_linear", "swiglu"]


@pytest.mark.parametrize(("name", "width", "dtype"), PACKED)
async def test_fused_packed_products_give_what_their_ops_give(gpu, name, width, dtype):
    """In bfloat16 the norm's rounding moves many 8-bit codes by one, and in float32 hardly any."""
    random = np.random.default_rng(0)
    tensors = [await gpu.upload(random.normal(0, 0.5, x), dtype) for x in [(1, width), (width,)]]
    for count in (2 * 4301 if width < 100 else 2 * 37, 19):
        tensors.append(await gpu.upload(random_blocks(random, name, count, width), name))
    for pair in zip(gpu.pipeline(packed_block)(*tensors), packed_block(*tensors), strict=True):
        fused, alone = [(await one.numpy()).astype(float) for one in pair]
        tolerance = 0.02 if dtype == "bfloat16" else 1e-3
        assert np.linalg.norm(fused - alone) <= tolerance * np.linalg.norm(alone)
