"""What the samples cannot say of `scaled_dot_product_attention`."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_actor as ba
from baracuda_actor import ops
from tests.kernels.planned import kernels_of
from tests.ops import oracle
from tests.ops.inputs import NAN
from tests.ops.samples.attention import attend, long_sequences
from tests.ops.table import OPS, run, views_of
from tests.ops.test_numbers import normal

pytestmark = pytest.mark.asyncio(loop_scope="session")
NAME = "scaled_dot_product_attention"
attention = ops.scaled_dot_product_attention
attention_kernels = pytest.mark.parametrize("dtype", ["float16", "float32"])


def named(samples):
    return [dataclasses.replace(sample, op=NAME) for sample in samples]


def skeletons(sample, is_hopper):
    names = (kernel.struct.partition("<")[0] for kernel in kernels_of(named([sample]), is_hopper))
    return [name for name in names if name.endswith("Attention")]


async def test_hopper_has_its_own_kernel_for_all_but_short_or_rare_inputs():
    for sample in (one for one in long_sequences() if not one.error):
        assert skeletons(sample, is_hopper=True) == ["HopperAttention"], sample
        assert skeletons(sample, is_hopper=False) == ["TensorCoreAttention"], sample
    for sample in attend("float16", 19, 300), attend("float16", 130, 300, layout="upside_down"):
        assert skeletons(sample, is_hopper=True) == ["TensorCoreAttention"], sample


@pytest.mark.cuda
async def test_the_portable_kernel_takes_long_sequences_too(device):
    async with ba.Service(device, ba.Settings(portable_kernels=True)) as gpu:
        for sample in named(one for one in long_sequences() if not one.error):
            ran = await run(gpu, sample)
            results = [await result.numpy() for result in ran.results]
            oracle.assert_matches(OPS[NAME], sample, views_of(sample, ran.arrays), results)


@pytest.mark.cuda
@pytest.mark.parametrize("portable", [False, True])
async def test_65536_keys_need_room_for_no_more_than_the_tensors(device, portable):
    length, size = 65536, 64
    settings = ba.Settings(memory_limit=5 * length * size * 2, portable_kernels=portable)
    query, key, value = normal(3, length, size).astype("float16")
    async with ba.Service(device, settings) as gpu:
        tensors = [await gpu.upload(x) for x in (query, key, value)]
        output = await attention(*tensors, is_causal=True).numpy()
    for row in (0, 1000, 40_000, length - 1):
        weights = np.exp(key[: row + 1].astype(float) @ query[row] / size**0.5)
        expected = weights @ value[: row + 1] / weights.sum()
        assert_allclose(output[row], expected, atol=2e-3 * abs(expected).max())


async def test_a_scale_that_float32_rounds_to_zero_is_planned_as_zero():
    zero, tiny = (named([attend("float16", 19, 111, scale=scale)]) for scale in (0.0, 1e-50))
    assert kernels_of(tiny, is_hopper=False) == kernels_of(zero, is_hopper=False)


async def test_a_replay_reads_its_own_inputs_and_hands_out_its_tiles_afresh(gpu):
    shape = (75, 200, 8)  # More tiles than multiprocessors.
    key = await gpu.upload(normal(*shape), "float16")

    def step(query, value):
        return attention(query, key, value + 1, is_causal=True) * 2

    pipeline = gpu.pipeline(step)
    inputs = [await gpu.upload(x, "float16") for x in normal(4, *shape)]
    for pair in zip(inputs, inputs[::-1], strict=True):
        assert_array_equal(await pipeline(*pair).numpy(), await step(*pair).numpy())


@pytest.mark.parametrize("queries", [19, 130])
async def test_enormous_scores_pick_one_key(gpu, queries):
    value = normal(300, 64).astype("float16")
    key = np.broadcast_to(np.arange(300)[:, None] * 100.0, value.shape)
    query = gpu.full((queries, 64), 30_001.0, dtype="float16")
    output = attention(query, await gpu.upload(key, "float16"), await gpu.upload(value))
    assert_array_equal(await output.numpy(), [value[-1]] * queries)


@attention_kernels
async def test_a_fully_masked_row_gives_zeros(gpu, dtype):
    x, seen = await gpu.upload(normal(19, 64), dtype), np.ones((19, 19), bool)
    seen[4] = False
    output = await attention(x, x, x, await gpu.upload(seen)).numpy()
    assert [row for row in range(19) if not output[row].any()] == [4]
    assert np.isfinite(output).all()


@attention_kernels
@pytest.mark.parametrize("queries", [19, 130])
async def test_nan_past_kv_lengths_has_no_effect(gpu, dtype, queries):
    query, cache = await gpu.upload(normal(3, 2, queries, 64), dtype), normal(3, 2, 300, 64)
    lengths, spoiled = [111, 1, 256], cache.copy()
    for sequence, length in zip(spoiled, lengths, strict=True):
        sequence[:, length:] = NAN
    limits, outputs = await gpu.upload(lengths, "int32"), []
    for array in (cache, spoiled):
        x = await gpu.upload(array, dtype)
        outputs.append(await attention(query, x, x, kv_lengths=limits).numpy())
    assert np.isfinite(outputs[1]).all()
    assert_array_equal(*outputs)


@attention_kernels
@pytest.mark.parametrize(("align", "means"), [("bottom_right", [2, 2.5]), ("top_left", [1, 1.5])])
async def test_causal_alignment(gpu, dtype, align, means):
    values = await gpu.upload(np.tile([[1], [2], [3], [4]], 64), dtype)
    query = gpu.zeros(2, 64, dtype=dtype)
    output = attention(query, values, values, is_causal=True, causal_align=align)
    assert_allclose((await output.numpy()).T, [means] * 64, rtol=4 * np.finfo(dtype).eps)
