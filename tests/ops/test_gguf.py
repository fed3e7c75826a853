"""Packed weights against the `gguf` package, and as tensors among others."""

import numpy as np
import pytest

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops
from baracuda_protocol.block_formats import FORMATS
from tests.ops.blocks import FACTORS, random_blocks, values_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def packed(gpu, name, *shape, seed=0):
    blocks = random_blocks(np.random.default_rng(seed), name, *shape)
    return await gpu.upload(blocks, name), values_of(blocks, name)


async def assert_holds(weight, values):
    np.testing.assert_array_equal(await ops.gguf_dequantize(weight).numpy(), values, strict=True)


@pytest.mark.parametrize("name", FACTORS)
async def test_values_are_exactly_those_of_the_gguf_package(gpu, name):
    for shape in [(3, 5, 256), (19, 2816), (768,)]:
        await assert_holds(*await packed(gpu, name, *shape))


async def test_a_row_never_grows_by_more_than_a_twentieth():
    for format in FORMATS.values():
        for columns in range(format.weights, 16_384, format.weights):
            assert format.row_bytes(columns) <= 1.05 * format.file_row_bytes(columns)


@pytest.mark.parametrize("name", FACTORS)
async def test_a_product_is_within_the_rounding_of_its_input(gpu, name):
    """Rounding moves an input by at most half a step, which is 1/254 of its block's largest."""
    weight, values = await packed(gpu, name, 37, 4096)
    x = np.random.default_rng(1).standard_normal((1, 4096), np.float32)
    half_steps = abs(x).reshape(-1, 32).max(axis=1).repeat(32) / 254
    result = await ops.gguf_linear(await gpu.upload(x), weight).numpy()
    assert (abs(result - x @ values.T.astype(float)) <= half_steps @ abs(values.T)).all()


@pytest.mark.parametrize(("name", "columns"), [("Q4_0", 96), ("Q6_K", 2816)])
async def test_rows_are_sliced_joined_and_looked_up(gpu, name, columns):
    weight, values = await packed(gpu, name, 3, 10, columns)
    assert weight.shape == (3, 10)
    for index in [np.s_[1], np.s_[2, 9], np.s_[:, 3:8], np.s_[::-1, 1::2], np.s_[1, 4:4]]:
        await assert_holds(weight[index], values[index])
    await assert_holds(weight.T.contiguous(), values.swapaxes(0, 1))
    await assert_holds(
        ops.cat([weight[2], weight[0, 1::3]]), np.vstack([values[2], values[0, 1::3]])
    )
    await assert_holds(ops.stack([weight[2], weight[0]]), values[[2, 0]])
    await assert_holds(await gpu.upload(await weight[:, 1:].numpy()), values[:, 1:])
    for ids in (np.array([[8, 0], [3, 3]], np.int32), np.array(4)):
        rows = ops.embedding(await gpu.upload(ids), weight[1, 1:])
        np.testing.assert_array_equal(await rows.numpy(), values[1, 1:][ids], strict=True)
    for wrong in (10, -1):
        with pytest.raises(IndexOutOfRangeError, match=f"index {wrong} is outside the 10 rows"):
            await ops.embedding(await gpu.upload([0, wrong]), weight[0])


async def test_a_saved_pipeline_keeps_a_slice_of_a_packed_weight(gpu, tmp_path):
    weight, values = await packed(gpu, "Q4_0", 40, 96)

    def function(ids, other):
        return ops.gguf_linear(ops.embedding(ids, weight[11:]), other[1:]), weight[13:30].clone()

    arguments = (await gpu.upload([5, 0]), weight[19:])
    pipeline, expected = gpu.pipeline(function), await function(*arguments)[0].numpy()
    pipeline(*arguments)
    await pipeline.save(tmp_path / "packed.safetensors")
    for one in (pipeline, await gpu.load_pipeline(tmp_path / "packed.safetensors")):
        product, rows = one(*arguments)
        np.testing.assert_array_equal(await product.numpy(), expected)
        await assert_holds(gpu.pipeline(lambda rows=rows: rows[9:].clone())(), values[22:30])


@pytest.mark.parametrize(
    ("blocks", "name", "cause"),
    [
        (np.zeros((2, 35), np.uint8), "Q4_0", "35 bytes ends in a cut-off block"),
        (np.zeros((2, 0), np.uint8), "Q4_0", "must hold 1 to"),
        (np.zeros((2, 18), np.float32), "Q4_0", "rows of uint8"),
        (np.zeros((2, 18), np.uint8), "IQ4_NL", "IQ4_NL is not supported"),
    ],
)
async def test_bad_blocks_are_refused(gpu, blocks, name, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        await gpu.upload(blocks, name)


async def test_packed_rows_cannot_be_read_as_anything_else(gpu):
    weight, _ = await packed(gpu, "Q4_0", 32, 256)
    same_size, _ = await packed(gpu, "Q4_K", 32, 256)
    x = await gpu.upload(np.ones(32, np.float32))
    for misuse in [
        lambda: weight + 1,
        lambda: weight.to("uint8"),
        weight.sum,
        weight.exp,
        lambda: ops.linear(x, weight),
        lambda: ops.copy(weight, x),
        lambda: ops.copy(x, weight),
        lambda: ops.cat([weight, same_size]),
    ]:
        with pytest.raises(InvalidRequestError, match="holds packed Q4_0x256 rows"):
            misuse()
    with pytest.raises(InvalidRequestError, match="cannot be converted"):
        await gpu.upload(await weight.numpy(), "uint8")
    with pytest.raises(BufferError, match="packed"):
        np.from_dlpack(await weight)
