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


ROWS, COLUMNS = np.int64([[3, -4, 1], [0, 2, -1]]), np.int32([-1, 2, 0])
PICKS = {
    **INDICES,
    "parted from an integer": lambda i: np.s_[1, :, i],
    "parted by an empty ellipsis": lambda i: np.s_[:, i, ..., 0],
}
PAIRS = {
    "in front": lambda i, j: np.s_[i, j],
    "behind": lambda i, j: np.s_[::-2, i, j],
    "parted": lambda i, j: np.s_[i, 1:, j],
    "three": lambda i, j: np.s_[i, j[0], j],
}


async def assert_acts_as_in_numpy(gpu, index, *arrays):
    def use(x, new, *keys):
        old = x[index(*keys)]
        x[index(*keys)] = new
        x[index(*keys)] += old
        return old

    expected, keys = CUBE[:, ::-1].copy(), [await gpu.upload(one) for one in arrays]
    shape = expected[index(*arrays)].shape
    new = -np.arange(np.prod(shape), dtype="float32").reshape(shape)
    old = use(expected, new, *arrays)
    for function in (use, gpu.pipeline(use)):
        x = (await gpu.upload(CUBE))[:, ::-1]
        await assert_holds(function(x, await gpu.upload(new), *keys), old)
        await assert_holds(x, expected)


@pytest.mark.parametrize("index", PICKS.values(), ids=PICKS)
async def test_a_tensor_of_indices_acts_as_in_numpy(gpu, index):
    await assert_acts_as_in_numpy(gpu, index, ROWS)


@pytest.mark.parametrize("index", PAIRS.values(), ids=PAIRS)
async def test_several_tensors_act_as_in_numpy(gpu, index):
    await assert_acts_as_in_numpy(gpu, index, ROWS, COLUMNS)


async def test_no_indices_pick_nothing(gpu):
    await assert_acts_as_in_numpy(gpu, INDICES["middle"], ROWS[:0])
    await assert_acts_as_in_numpy(gpu, PAIRS["in front"], ROWS[:0], COLUMNS)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
async def test_the_last_of_repeated_indices_wins(gpu, dtype):
    x, count = await gpu.upload(np.zeros((9, 8)), dtype), 7 * 1000
    x[1:][gpu.arange(count) % 7] = (gpu.arange(count) // 1000 + gpu.arange(count) % 7 - 6)[:, None]
    expected = np.array([0, *range(7), 0])[:, None].repeat(8, 1)
    await assert_holds(x, expected.astype(x.dtype))


async def test_a_tensor_can_be_moved_within_itself(gpu):
    order = np.random.default_rng(0).permutation(5000)
    x, y = await gpu.upload(order), await gpu.upload(order)
    x[await gpu.upload(order)] = x
    y[y] = gpu.arange(5000)
    await assert_holds(x, np.arange(5000))
    await assert_holds(y, np.argsort(order))


@pytest.mark.parametrize("place", [5, -6])
@pytest.mark.parametrize("index", [lambda i: np.s_[:, i], lambda i: np.s_[i * 0, i]])
async def test_one_bad_index_among_many_changes_nothing(gpu, index, place):
    x, keys = await gpu.upload(CUBE), await gpu.upload([*[1] * 3000, place])
    with pytest.raises(IndexOutOfRangeError, match=f"index {place} .*5"):
        await x[index(keys)]
    x[index(keys)] = 0
    with pytest.raises(IndexOutOfRangeError, match=f"index {place} .*5"):
        await x
    await assert_holds(x, CUBE)


async def test_a_number_can_be_assigned_under_a_mask(gpu):
    x, expected = await gpu.upload(CUBE, "int64") + 2**40, CUBE.astype("int64") + 2**40
    x[x % 3 == 0], expected[expected % 3 == 0] = 2.5, 2.5
    x[x[..., 0] == 2], expected[expected[..., 0] == 2] = await gpu.upload(-1), -1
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
        (lambda x, i: x[x > 0], InvalidRequestError, "ops.where.*masked_fill.*nonzero"),
        (lambda x, i: x.__setitem__(x > 0, x), InvalidRequestError, "boolean mask"),
        (lambda x, i: x.__setitem__(x[0] > 0, 1), InvalidRequestError, "mask of shape"),
        (lambda x, i: x[i, i * 1.0], InvalidRequestError, "index is float32"),
        (lambda x, i: x[ops.broadcast_to(i, 2), ops.broadcast_to(i, 3)], ValueError, "broadcast"),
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
