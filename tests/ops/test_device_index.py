"""Reading and writing at an index that lies on the device."""

import numpy as np
import pytest

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops
from tests.ops.test_tensor import assert_holds

pytestmark = pytest.mark.asyncio(loop_scope="session")

CUBE = np.arange(4 * 5 * 8, dtype="float32").reshape(4, 5, 8)
INDICES = {
    "first": lambda i: i,
    "middle": lambda i: np.s_[:, i],
    "last": lambda i: np.s_[..., i],
    "one element": lambda i: np.s_[1, i, -1],
    "among new dimensions": lambda i: np.s_[None, 1, None, i, ::-2],
    "before an ellipsis": lambda i: np.s_[1:, i, ..., 2],
    "after an ellipsis": lambda i: np.s_[..., i, None, 2],
}


@pytest.mark.parametrize(("place", "dtype"), [(0, "int64"), (3, "int32"), (-4, "int64")])
@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
async def test_a_tensor_indexes_as_its_integer_does(gpu, index, place, dtype):
    x, expected = await gpu.upload(CUBE), CUBE.copy()
    ours, theirs = index(await gpu.upload(place, dtype)), index(place)
    part = x[ours]
    x[ours] = expected[theirs] = -1
    await assert_holds(x, expected)
    await assert_holds(part, CUBE[theirs])
    x[ours], expected[theirs] = part, CUBE[theirs]
    x[ours] *= 2
    expected[theirs] *= 2
    await assert_holds(x, expected)


async def test_assignment_broadcasts_and_converts(gpu):
    x, expected = await gpu.upload(CUBE, "int32"), CUBE.astype("int32")
    row = np.linspace(-2.9, 2.9, 8).reshape(1, 1, 1, 8)
    x[:, await gpu.upload(2)], expected[:, 2] = await gpu.upload(row), row
    await assert_holds(x, expected)


async def test_a_write_reads_its_value_and_its_index_first(gpu):
    old = np.arange(3 * 100_003).reshape(3, -1)
    x, expected = await gpu.upload(old), old.copy()
    x[x[0, 0]], expected[0] = x[0, ::-1], old[0, ::-1]
    ops.write_slice(x, x[:2], x[0, -2], dim=0)
    expected[1:] = expected[:2].copy()
    await assert_holds(x, expected)


@pytest.mark.parametrize("place", [5, -6, 2**32])
async def test_an_index_out_of_range_changes_nothing(gpu, place):
    x, index = await gpu.upload(CUBE), await gpu.upload(place)
    with pytest.raises(IndexOutOfRangeError, match=f"index {place} .* size 5"):
        await x[:, index]
    x[:, index] = 0
    with pytest.raises(IndexOutOfRangeError, match=f"index {place} .* size 5"):
        await x
    with pytest.raises(IndexOutOfRangeError, match=f"start {place}"):
        await ops.write_slice(x, gpu.zeros((4, 1, 8)), index, dim=1)
    await assert_holds(x, CUBE)


async def test_an_integer_start_is_checked_anew_but_not_planned_anew(gpu):
    x, row = gpu.zeros((5, 8)), gpu.ones((1, 8))
    assert ops.write_slice(x, row, 0, dim=0) is x
    planned = x.owner.jobs.planned
    for start in range(1, 5):
        ops.write_slice(x, row, start, dim=0)
    with pytest.raises(IndexOutOfRangeError, match="start 5"):
        ops.write_slice(x, row, 5, dim=0)
    assert x.owner.jobs.planned == planned
    await assert_holds(x, np.ones((5, 8), "float32"))


@pytest.mark.parametrize(
    ("use", "error", "cause"),
    [
        (lambda x, i: x[i, i], InvalidRequestError, "at most one"),
        (lambda x, i: x[i[None]], InvalidRequestError, r"not shape \(1,\)"),
        (lambda x, i: x[i > 0], InvalidRequestError, "index is bool"),
        (lambda x, i: x[0, 0, 0, i], IndexOutOfRangeError, "too many"),
        (lambda x, i: x[:0][i], IndexOutOfRangeError, "empty"),
        (lambda x, i: x[:0].__setitem__(i, 0), IndexOutOfRangeError, "empty"),
        (lambda x, i: x.__setitem__(i * 1.0, 0), InvalidRequestError, "index is float32"),
        (lambda x, i: x.__setitem__(i, x), InvalidRequestError, "does not broadcast"),
        (lambda x, i: x.__setitem__(i, 1j), InvalidRequestError, "does not fit"),
    ],
)
async def test_bad_subscript(gpu, use, error, cause):
    with pytest.raises(error, match=cause):
        use(await gpu.upload(CUBE), await gpu.upload(1))
