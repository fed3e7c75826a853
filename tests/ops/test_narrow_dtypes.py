"""float8 and 4-bit values, where we saturate and pack, and PyTorch does not."""

import ml_dtypes
import numpy as np
import pytest

from baracuda_actor import InvalidRequestError, Tensor, ops
from baracuda_protocol.layout import Layout
from tests.ops.inputs import FLOAT8, INF, NAN, NIBBLES

pytestmark = pytest.mark.asyncio(loop_scope="session")
at = np.s_


async def floats(tensor):
    return (await tensor.numpy()).astype("float32")


@pytest.mark.parametrize(
    ("dtype", "lowest", "highest", "nan"),
    [
        ("float8_e4m3fn", -448, 448, NAN),
        ("float8_e5m2", -57_344, 57_344, NAN),
        ("int4", -8, 7, 0),
        ("uint4", 0, 15, 0),
    ],
)
async def test_cast_and_upload_saturate(gpu, dtype, lowest, highest, nan):
    values = np.float32([-INF, -1e9, lowest - 1, lowest, 1, highest, highest + 1, 1e9, INF, NAN])
    expected = [lowest] * 4 + [1] + [highest] * 4 + [nan]
    np.testing.assert_array_equal(await floats(ops.cast(await gpu.upload(values), dtype)), expected)
    np.testing.assert_array_equal(await floats(await gpu.upload(values, dtype)), expected)


@pytest.mark.parametrize("dtype", FLOAT8)
async def test_every_float8_widens_exactly(gpu, dtype):
    codes = np.arange(256, dtype="uint8").view(getattr(ml_dtypes, dtype))
    widened = ops.cast(await gpu.upload(codes), "float32")
    np.testing.assert_array_equal(await widened.numpy(), codes.astype("float32"))


@pytest.mark.parametrize("dtype", FLOAT8)
async def test_float8_ties_round_to_even(gpu, dtype):
    values = np.arange(120, dtype="uint8").view(getattr(ml_dtypes, dtype)).astype("float32")
    rounded = await ops.cast(await gpu.upload((values[:-1] + values[1:]) / 2), dtype).numpy()
    assert rounded.view("uint8").tolist() == [code + code % 2 for code in range(119)]


async def test_nibbles_pack_low_first(gpu):
    packed = ops.cast(await gpu.upload([1, 2, -1, 7, -8, 0], "int8"), "int4")
    assert packed.layout.nbytes == 3
    as_bytes = Tensor(Layout.dense((3,), np.dtype("uint8")), packed.handle, packed.owner)
    assert (await as_bytes.numpy()).tolist() == [0x21, 0x7F, 0x08]


@pytest.mark.parametrize("dtype", NIBBLES)
@pytest.mark.parametrize(
    "index", [at[1], at[1:, 1:], at[:, 3], at[3, 5], at[::-1, ::2], at[5:, 33:]], ids=str
)
async def test_nibble_views_read_and_write_at_odd_offsets(gpu, dtype, index):
    values = np.random.default_rng(0).integers(0, 8, (7, 37))
    x = await gpu.upload(values, dtype)
    np.testing.assert_array_equal(await floats(x[index]), values[index])
    np.testing.assert_array_equal(await floats(ops.contiguous(x[index])), values[index])
    values[index] = 7 - values[index]
    x[index] = await gpu.upload(values[index], dtype)
    np.testing.assert_array_equal(await floats(x), values)


@pytest.mark.parametrize("dtype", FLOAT8 + NIBBLES)
async def test_arithmetic_is_refused(gpu, dtype):
    x = await gpu.upload([1, 2], dtype)
    with pytest.raises(InvalidRequestError, match=dtype):
        x * x
