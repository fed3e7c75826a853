"""What the table cannot say of a key-value cache: failures, aliases, order, and decoding."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import baracuda_actor as ba
from baracuda_actor import ops
from tests.ops.samples.attention_cache import Cache
from tests.ops.samples.attention_positions import rope

pytestmark = pytest.mark.asyncio(loop_scope="session")

either_way = pytest.mark.parametrize("way", ["alone", "in a pipeline"])


def prepared(gpu, way, function):
    return function if way == "alone" else gpu.pipeline(function)


def integers(gpu, values):
    return gpu.upload(np.array(values, np.int32))


@either_way
@pytest.mark.parametrize("sequences", [3, 300])
@pytest.mark.parametrize("fault", ["offset", "page"])
async def test_a_fault_in_the_last_sequence_leaves_both_caches_alone(gpu, way, sequences, fault):
    caches = [gpu.zeros((2 * sequences, 2, 4, 8)) for _ in range(2)]
    new, offsets = gpu.ones((sequences, 2, 3, 8)), np.full(sequences, 2)
    table = np.arange(2 * sequences).reshape(-1, 2)
    good = [await integers(gpu, x) for x in (offsets, table)]
    if fault == "offset":
        offsets[-1] = 6
    else:
        table[-1, -1] = 2 * sequences
    append = prepared(gpu, way, lambda *places: ops.kv_cache_append(*caches, new, new, *places)[1])
    with pytest.raises(ba.IndexOutOfRangeError, match=fault):
        await append(*[await integers(gpu, x) for x in (offsets, table)])
    assert [(await cache.numpy()).sum() for cache in caches] == [0, 0]
    await append(*good)
    assert [(await cache.numpy()).sum() for cache in caches] == [new.numel()] * 2


async def test_bad_data_earlier_in_a_pipeline_stops_the_append(gpu):
    caches, rows = [gpu.zeros((1, 1, 4, 8)) for _ in range(2)], gpu.ones((5, 8))

    def step(token, offsets):
        new = ops.embedding(token, rows)[None, None]
        ops.kv_cache_append(*caches, new, new, offsets)
        return offsets + 1

    with pytest.raises(ba.IndexOutOfRangeError, match="embedding"):
        await gpu.pipeline(step)(await integers(gpu, [5]), await integers(gpu, [0]))
    assert [(await cache.numpy()).sum() for cache in caches] == [0, 0]


@either_way
async def test_reads_of_the_value_cache_keep_their_order_around_an_append(gpu, way):
    keys, values = (gpu.zeros((1, 1, 4, 8)) for _ in range(2))
    watch = gpu.pipeline(lambda: ops.sum(values))
    assert await watch().item() == 0

    def step(new, offsets):
        before = values + 1
        ops.kv_cache_append(keys, values, new, 2 * new, offsets)
        return ops.sum(before), ops.sum(values + 1)

    sums = prepared(gpu, way, step)(gpu.ones((1, 1, 1, 8)), await integers(gpu, [3]))
    assert [await x.item() for x in (watch(), *sums)] == [16, 32, 48]


@either_way
async def test_the_caches_may_be_parts_of_one_tensor_but_not_overlap(gpu, way):
    both, offsets = gpu.zeros((1, 1, 4, 2, 8)), await integers(gpu, [1])

    def append(new, second):
        return ops.kv_cache_append(both[..., 0, :], both[..., second, :], new, -new, offsets)

    await prepared(gpu, way, lambda new: append(new, 1))(gpu.ones((1, 1, 2, 8)))[0]
    assert_array_equal(await both[0, 0, :, :, 0].numpy(), [[0, 0], [1, -1], [1, -1], [0, 0]])
    with pytest.raises(ba.InvalidRequestError, match="its two destinations overlap"):
        await prepared(gpu, way, lambda new: append(new, 0))(gpu.ones((1, 1, 2, 8)))[0]


async def test_a_cache_may_be_its_own_source(gpu):
    array = np.arange(64 * 2 * 16 * 64, dtype=np.float32).reshape(64, 2, 16, 64)
    keys, values = await gpu.upload(array), await gpu.upload(-array)
    backwards = await integers(gpu, np.arange(64)[::-1, None])
    ops.kv_cache_append(keys, values, keys, values, gpu.zeros(64, dtype="int32"), backwards)
    assert_array_equal(await keys.numpy(), array[::-1])
    assert_array_equal(await values.numpy(), -array[::-1])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
async def test_a_split_sequence_gives_the_same_bits_every_time(gpu, dtype):
    query = gpu.randn(2, 4, 64, dtype=dtype, seed=1)
    caches = [gpu.randn(2, 2, 2000, 64, dtype=dtype, seed=seed) for seed in (2, 3)]
    lengths = await integers(gpu, [2000, 777])
    results = [ops.decode_attention(query, *caches, lengths) for _ in range(5)]
    assert len({(await result.numpy()).tobytes() for result in results}) == 1


STARTS, STEPS, CAPACITY = [0, 14, 252], 8, 260
"""On the way, sequences enter a new page, and the longest comes to be split."""


def attention_of_each_step(queries, keys, values):
    """Of the last `STEPS` tokens of each sequence, in float64."""
    outputs = []
    for b, start in enumerate(STARTS):
        q, k, v = (
            torch.from_numpy(x[b : b + 1, :, : start + STEPS]).double()
            for x in (queries, keys, values)
        )
        causal = functional.scaled_dot_product_attention(
            rope(q), rope(k), v, is_causal=True, enable_gqa=True
        )
        outputs.append(causal[0, :, start:].numpy())
    return np.stack(outputs)


@pytest.mark.parametrize(
    ("dtype", "page_size", "is_saved"),
    [
        ("float32", None, False),
        ("float16", None, True),
        ("float32", 4, True),
        ("bfloat16", 4, False),
    ],
)
async def test_one_pipeline_serves_every_step(gpu, tmp_path, dtype, page_size, is_saved):
    rng, cache = np.random.default_rng(0), Cache([n + STEPS for n in STARTS], CAPACITY, page_size)
    arrays = [rng.integers(-64, 64, (3, heads, CAPACITY, 64)) / 64 for heads in (4, 2, 2)]
    queries, keys, values = [await gpu.upload(array, dtype) for array in arrays]
    pages, rows = cache.used().shape
    caches = [gpu.full((pages, 2, rows, 64), np.nan, dtype=dtype) for _ in range(2)]
    table = await integers(gpu, cache.table()) if page_size else None
    for b, start in enumerate(STARTS):
        own, prompt = np.s_[b : b + 1], np.s_[b : b + 1, :, :start]
        places = (caches, table[own]) if page_size else ([x[own] for x in caches], None)
        first = gpu.zeros(1, dtype="int32")
        ops.kv_cache_append(*places[0], ops.rope(keys[prompt]), values[prompt], first, places[1])

    def decode(query, key, value, lengths):
        query, key = (ops.rope(x, lengths[:, None]) for x in (query, key))
        ops.kv_cache_append(*caches, key, value, lengths, table)
        lengths += 1
        return ops.decode_attention(query, *caches, lengths, page_table=table)

    sequences, lengths = await integers(gpu, range(3)), await integers(gpu, STARTS)
    places = [await integers(gpu, np.add(STARTS, n)) for n in range(STEPS)]
    tokens = [[x[sequences, :, at][:, :, None] for x in (queries, keys, values)] for at in places]
    step = gpu.pipeline(decode)
    if is_saved:
        await step.save(tmp_path / "step", (*tokens[0], lengths))
        step = await gpu.load_pipeline(tmp_path / "step")
    outputs = [await step(*tokens[0], lengths)]
    await gpu.synchronize()
    before = gpu.statistics()
    outputs += [step(*token, lengths) for token in tokens[1:]]
    await gpu.synchronize()
    assert (gpu.statistics().plans, gpu.statistics().links) == (before.plans, before.links)

    ours = np.concatenate([(await x.numpy()).astype(np.float64) for x in outputs], 2)
    tolerance = 4 * torch.finfo(getattr(torch, dtype)).eps
    assert_allclose(ours, attention_of_each_step(*arrays), rtol=0, atol=tolerance)
    with pytest.raises(ba.IndexOutOfRangeError, match="kv_cache_append"):
        await step(*tokens[0], lengths)
    assert_array_equal(await lengths.numpy(), cache.lengths)
