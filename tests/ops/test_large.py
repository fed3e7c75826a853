"""More than 2^31 elements, made on the device. No test holds more than 9 GB."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_actor as ba
from baracuda_actor import ops

pytestmark = pytest.mark.cuda

WIDTH = 1024
ROWS = 2**31 // WIDTH + 3
ROW = np.arange(WIDTH) % 7
LAST_ROW = np.arange(WIDTH) % 5 + 8


@pytest.fixture
async def gpu(device, service_settings):
    """A service for each test, so that its memory goes back to the driver."""
    async with ba.Service(device, service_settings) as service:
        yield service


async def huge(gpu, dtype):
    """`ROW` repeated, and then `LAST_ROW`, which an index that wraps would miss."""
    x = ops.clone(ops.broadcast_to(await gpu.upload(ROW, dtype), (ROWS, WIDTH)))
    x[-1] = await gpu.upload(LAST_ROW, dtype)
    return x


async def ends(x):
    return np.concatenate([await x[:1].numpy(), await x[-2:].numpy()])


ENDS = np.stack([ROW, ROW, LAST_ROW])


async def test_add(gpu):
    x = await huge(gpu, "int8")
    assert_array_equal(await ends(x + x), 2 * ENDS)
    assert_array_equal(await ends(x + x[0]), ENDS + ROW)


async def test_cast_of_a_strided_view(gpu):
    x = await huge(gpu, "int8")
    assert_array_equal(await ends(ops.cast(x[:, ::-1], "float16")), ENDS[:, ::-1])


async def test_contiguous_of_a_strided_view(gpu):
    x = await huge(gpu, "int8")
    assert_array_equal(await ends(ops.contiguous(x[::-1])[::-1]), ENDS)
    assert_array_equal(await ends(ops.contiguous(x.T).T), ENDS)


async def test_few_elements_far_apart(gpu):
    x = await huge(gpu, "int8")
    assert_array_equal(await ops.contiguous(x[:: ROWS - 1]).numpy(), [ROW, LAST_ROW])


async def test_sum(gpu):
    x, columns = await huge(gpu, "int8"), (ROWS - 1) * ROW + LAST_ROW
    assert await ops.sum(x).item() == columns.sum()
    assert_array_equal(await ops.sum(x, 0).numpy(), columns)
    assert_array_equal(await ends(ops.sum(x, 1)), ENDS.sum(1))


async def test_argmax(gpu):
    x = await huge(gpu, "int8")
    assert await ops.argmax(x).item() == (ROWS - 1) * WIDTH + LAST_ROW.argmax()
    assert_array_equal(await ops.argmax(x, 0).numpy(), np.full(WIDTH, ROWS - 1))


async def test_var(gpu):
    """Only elements past 2^31 differ from the rest, so all of the variance is theirs."""
    x, share = gpu.zeros((ROWS, WIDTH), dtype="float16"), 1 / ROWS
    x[-1] = 1024
    expected = 1024**2 * share * (1 - share)
    for dim in (None, 0):
        assert_allclose(await ops.var(x, dim, correction=0).numpy(), expected, rtol=2**-10)


async def test_cumsum(gpu):
    """The sums wrap, so each still depends on every element before it."""
    x, rows = await huge(gpu, "int8"), np.array([[0], [ROWS - 2], [ROWS - 1]])
    down = await ends(ops.cumsum(x, 0, dtype="int8"))
    assert_array_equal(down, (rows * ROW + ENDS).astype("int8"))
    along = await ends(ops.cumsum(x.flatten(), 0, dtype="int8").reshape(ROWS, WIDTH))
    assert_array_equal(along, (rows * ROW.sum() + ENDS.cumsum(1)).astype("int8"))


async def test_softmax(gpu):
    result = ops.softmax(await huge(gpu, "float16"), -1)
    expected = np.exp(ENDS) / np.exp(ENDS).sum(1, keepdims=True)
    assert_allclose(await ends(result), expected, rtol=2**-10, atol=2**-24)


async def test_embedding_from_a_huge_table(gpu):
    table = await huge(gpu, "float16")
    rows = ops.embedding(await gpu.upload([0, ROWS - 2, ROWS - 1], "int32"), table)
    assert_array_equal(await rows.numpy(), ENDS)


async def test_embedding_with_a_huge_result(gpu):
    indices = gpu.zeros(ROWS, dtype="int32")
    indices[-1] = 1
    rows = ops.embedding(indices, await gpu.upload([ROW, LAST_ROW], "float16"))
    assert_array_equal(await ends(rows), ENDS)


async def test_joining_and_moving_more_than_2_to_the_31_elements(gpu):
    x = await huge(gpu, "int8")
    assert_array_equal(await ends(ops.cat([x, x[:, :3]], 1)), np.hstack([ENDS, ENDS[:, :3]]))
    assert_array_equal(await ends(ops.cat([x[1:], x[:1]])), [ROW, LAST_ROW, ROW])
    assert_array_equal(await ends(ops.flip(x, (0, 1))[::-1, ::-1]), ENDS)
    assert_array_equal(await ends(ops.pad(x, (2, 1))), np.pad(ENDS, [(0, 0), (2, 1)]))
    assert_array_equal(await ends(ops.tril(x, -1)), ENDS * [[0], [1], [1]])


async def test_selecting_from_more_than_2_to_the_31_elements(gpu):
    x = gpu.zeros((ROWS, WIDTH), dtype="int8")
    places = [[0, 5], [ROWS // 2, 0], [ROWS - 1, WIDTH - 1]]
    for row, column in places:
        x[row, column] = 3
    assert_array_equal(await (await ops.nonzero(x)).numpy(), places)
    assert_array_equal(await (await ops.unique_consecutive(x)).numpy(), [0, 3] * 3)
    counts = await ops.bincount(ops.reshape(x, (-1,)))
    assert_array_equal(await counts.numpy(), [ROWS * WIDTH - 3, 0, 0, 3])


async def test_selecting_from_more_tiles_than_one_round_sums(gpu):
    array = (np.random.default_rng(0).integers(0, 64, 2**26 + 20_011, np.int8) == 0).view(np.int8)
    (indices,) = await ops.nonzero(await gpu.upload(array), as_tuple=True)
    assert_array_equal(await indices.numpy(), np.flatnonzero(array))


async def test_the_end_of_a_cache(gpu):
    cache = gpu.zeros((2, ROWS // 2 + 1, 8, 128), dtype="bfloat16")
    caches = [ops.transpose(half[None], 1, 2) for half in (cache[0], cache[1])]
    tokens = cache.shape[1]
    key = gpu.ones((1, 8, 1, 128), dtype="bfloat16")
    ops.kv_cache_append(*caches, key, 3 * key, gpu.full((1,), tokens - 1, dtype="int32"))
    assert_array_equal(await cache[:, -2:, -1, -1].numpy(), [[0, 1], [0, 3]])
    # Against the last key's score of 128, all the others together weigh nothing.
    pool = ops.transpose(cache, 1, 2)
    table, lengths = (gpu.full(shape, n, dtype="int32") for shape, n in [((1, 1), 1), (1, tokens)])
    output = ops.decode_attention(key, pool, pool, lengths, 1 / 3, table)
    assert_array_equal(await output.numpy(), np.full(key.shape, 3))


async def test_rope_and_alibi(gpu):
    x = await huge(gpu, "bfloat16")
    cos, sin = (gpu.full((1, WIDTH // 2), n, dtype="bfloat16") for n in (0, 1))
    turned = ops.rope(x[None], cos=cos, sin=sin, layout="thd")[0]
    assert_array_equal(
        await ends(turned), np.hstack([-ENDS[:, WIDTH // 2 :], ENDS[:, : WIDTH // 2]])
    )
    del turned
    biased = ops.alibi(ops.reshape(x, (-1, 1, 2)), ops.broadcast_to(gpu.ones(1), (x.numel() // 2,)))
    assert_array_equal(await ends(ops.reshape(biased, x.shape)), ENDS + np.arange(WIDTH) % 2)
