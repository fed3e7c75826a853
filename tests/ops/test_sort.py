"""Every way of sorting and selecting, on rows that are hard for it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from baracuda_actor import ops
from baracuda_protocol.dtypes import named
from tests.ops import oracle
from tests.ops.inputs import FLOATS, INF, NAN, varied

pytestmark = pytest.mark.asyncio(loop_scope="session")


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.cuda)


def hard_rows(length, dtype):
    """Random, equal, rising, falling, tied, periodic, best at either end, and special values."""
    rng, ramp = np.random.default_rng(length), np.arange(length)
    stairs = ramp * 100 / length
    rows = [varied(rng, length, dtype), ramp * 0, stairs, stairs[::-1], rng.integers(0, 3, length)]
    rows += [ramp % 64, np.where(ramp // 2048 % 8, stairs, 0), (ramp % (length - 1) == 0) * 9]
    if dtype in FLOATS:
        rows.append(rng.choice([NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-40, -1], length))
        rows += [np.where(ramp % 97, rows[0], -NAN), np.where(ramp % 397, NAN, rows[0])]
    return np.stack([row.astype(named(dtype)) for row in rows])


async def assert_first_in_order(result, array, dim, descending):
    """The values must have the very bits of those that the indices name."""
    values, indices = await result.values.numpy(), await result.indices.numpy()
    order = torch.argsort(oracle.wide(array), dim=dim, descending=descending, stable=True)
    assert_array_equal(indices, order.narrow(dim, 0, indices.shape[dim]))
    assert values.tobytes() == np.take_along_axis(array, indices, dim).tobytes()


@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        *((length, "float32") for length in (2, 33, 1024, 8192, 8193)),
        *((length, "bfloat16") for length in (1000, 8193)),
        *((length, "int64") for length in (4096, 4097)),
        on_gpu(300_007, "float16"),
    ],
)
async def test_sort_of_hard_rows(gpu, length, dtype):
    array = hard_rows(length, dtype)
    x = await gpu.upload(array)
    for descending in (False, True):
        await assert_first_in_order(ops.sort(x, descending=descending), array, -1, descending)


@pytest.mark.parametrize(
    ("length", "k", "dtype"),
    [
        *((length, 8, dtype) for length in (1024, 1021) for dtype in ("float32", "bfloat16")),
        (4095, 16, "float64"),
        (131, 1, "int8"),
        (20_011, 50, "float16"),
        (20_011, 128, "float32"),
        (5001, 7, "int64"),
        (5001, 500, "bfloat16"),
        (20_011, 9000, "float32"),
        (9001, 8000, "bfloat16"),
        on_gpu(300_007, 128, "float32"),
    ],
)
async def test_topk_of_hard_rows(gpu, length, k, dtype):
    array = hard_rows(length, dtype)
    x = await gpu.upload(array)
    for largest in (False, True):
        result = ops.topk(x, k, largest=largest)
        assert result.values.shape == (len(array), k)
        await assert_first_in_order(result, array, -1, largest)


@pytest.mark.parametrize(
    ("shape", "dim", "k"),
    [
        ((3, 700, 5), 1, 700),
        ((8200, 3), 0, 8200),
        ((2, 5000, 2), 1, 9),
        ((5000, 3), 0, 400),
        on_gpu((3000, 100), 0, 3000),
        on_gpu((70_000, 32), 1, 32),
        on_gpu((2100, 4100), 1, 300),
        *(on_gpu((2**22 + 5,), 0, k) for k in (1, 100, 2**20, 2**22 + 5)),
    ],
    ids=str,
)
async def test_any_axis_and_any_number_of_rows(gpu, shape, dim, k):
    array = np.random.default_rng(0).standard_normal(shape, np.float32)
    await assert_first_in_order(ops.topk(await gpu.upload(array), k, dim), array, dim, True)


async def test_rows_along_three_strided_dimensions(gpu):
    array = np.random.default_rng(0).standard_normal((4, 4, 4, 9), np.float32)
    x = await gpu.upload(array)
    await assert_first_in_order(ops.sort(x[:3, :3, :3]), array[:3, :3, :3], -1, False)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("length", "count"), [(300, 40), (3, 1100), (5000, 1100), on_gpu(70_001, 200_000)]
)
async def test_searchsorted_agrees_with_sort_on_nan(gpu, side, length, count):
    rows, sought = np.sort(hard_rows(length, "float32")), hard_rows(count, "float32")
    places = ops.searchsorted(await gpu.upload(rows), await gpu.upload(sought), side=side)
    expected = [row.searchsorted(values, side) for row, values in zip(rows, sought, strict=True)]
    assert_array_equal(await places.numpy(), expected)


@pytest.mark.parametrize("size", [40_001, on_gpu(9_000_001)])
async def test_histc_of_many_values(gpu, size):
    array = np.random.default_rng(0).standard_normal(size, np.float32)
    counts = await ops.histc(await gpu.upload(array)).numpy()
    assert_array_equal(counts, torch.histc(torch.from_numpy(array)))


@pytest.mark.cuda
async def test_topk_of_more_than_2_to_the_31_elements(gpu):
    length = 2**31 + 8
    x = ops.clone(ops.broadcast_to(await gpu.upload(np.int8([1])), (length,)))
    x[-2:] = await gpu.upload(np.int8([5, 7]))
    assert_array_equal(await ops.topk(x, 3).indices.numpy(), [length - 1, length - 2, 0])
    last_row = ops.topk(ops.reshape(x, (8, -1)), 3).indices[-1]
    assert_array_equal(await last_row.numpy(), [length // 8 - 1, length // 8 - 2, 0])
