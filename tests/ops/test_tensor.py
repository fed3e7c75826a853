"""A tensor's operators, indexing and writes in place."""

import operator

import numpy as np
import pytest
import torch

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops
from tests.ops.inputs import ALL, Input
from tests.ops.oracle import assert_same, native

pytestmark = pytest.mark.asyncio(loop_scope="session")

# Powers of two, so that every result is exact and can be compared for equality.
LEFT = np.resize(np.float32([1, 2, 4, 8, 2]), (7, 111))
RIGHT = np.resize(np.float32([2, 1, -2]), (7, 111))
CUBE = np.arange(4 * 5 * 6, dtype="float32").reshape(4, 5, 6)
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod"]
at = np.s_


async def assert_holds(tensor, expected):
    np.testing.assert_array_equal(await tensor.numpy(), expected, strict=True)


async def assert_near(tensor, expected):
    torch.testing.assert_close(native(await tensor.numpy()), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", [*ARITHMETIC, "pow", "eq", "ne", "lt", "le", "gt", "ge"])
async def test_binary_operator(gpu, name):
    apply, x, y = getattr(operator, name), await gpu.upload(LEFT), await gpu.upload(RIGHT)
    await assert_near(apply(x, y), apply(native(LEFT), native(RIGHT)))
    await assert_near(apply(x, 2.0), apply(native(LEFT), 2.0))
    await assert_near(apply(2.0, y), apply(2.0, native(RIGHT)))
    await assert_near(apply(np.float64(2), y), apply(2.0, native(RIGHT)))


async def test_unary_and_matrix_operators(gpu):
    x, y, cube = [await gpu.upload(array) for array in (LEFT, RIGHT, CUBE)]
    await assert_holds(-y, -RIGHT)
    await assert_holds(abs(y), abs(RIGHT))
    await assert_holds(x @ y.T, LEFT @ RIGHT.T)
    await assert_holds(cube.T, CUBE.T)
    await assert_holds(cube.mT, CUBE.mT)


@pytest.mark.parametrize("name", [*ARITHMETIC, "pow"])
async def test_in_place_operator_writes_to_the_storage(gpu, name):
    apply, x, y = getattr(operator, f"i{name}"), await gpu.upload(LEFT), await gpu.upload(RIGHT)
    alias = x[...]
    assert apply(x, y) is x
    await assert_near(alias, apply(native(LEFT), native(RIGHT)))
    await assert_holds(y, RIGHT)


async def test_in_place_computes_in_the_common_dtype(gpu):
    x = await gpu.upload([2048, 1], "float16")
    x += await gpu.upload([1.0003, 2], "float32")  # As a half this is 1, and 2049 rounds down.
    await assert_holds(x, np.float16([2050, 3]))


INDICES = [
    at[1],
    at[-1, 2, -3],
    at[np.int64(2)],
    at[()],
    at[...],
    at[1:3],
    at[:, ::2],
    at[..., 1::4],
    at[::-1],
    at[:, 3:0:-2, ::-1],
    at[None, 1, ..., None],
    at[1, ..., 2, 3],
    at[-99:99],
    at[3:1],
    at[:, 5:],
]


@pytest.mark.parametrize("index", INDICES, ids=str)
async def test_basic_index_reads_and_writes_as_in_numpy(gpu, index):
    x, expected = await gpu.upload(CUBE), CUBE.copy()
    part = x[index]
    await assert_holds(part, CUBE[index])
    x[index] = expected[index] = -1
    await assert_holds(x, expected)
    await assert_holds(part, expected[index])
    x[index], expected[index] = await gpu.upload(CUBE[index] * 2), CUBE[index] * 2
    await assert_holds(x, expected)


@pytest.mark.parametrize(
    ("index", "error", "cause"),
    [
        (at[4], IndexOutOfRangeError, "index 4 .* size 4"),
        (at[:, -6], IndexOutOfRangeError, "index -6 .* size 5"),
        (at[0, 0, 0, 0], IndexOutOfRangeError, "too many"),
        (at[..., 0, ...], IndexOutOfRangeError, "too many"),
        (at[::0], InvalidRequestError, "step"),
        (at[[0, 1]], InvalidRequestError, "not list"),
        (at[True], InvalidRequestError, "not bool"),
        (at[1.0], InvalidRequestError, "not float"),
        (at[: 4 / 2], InvalidRequestError, "a slice is made of integers, not float"),
    ],
    ids=str,
)
async def test_bad_index(gpu, index, error, cause):
    x = await gpu.upload(CUBE)
    with pytest.raises(error, match=cause):
        x[index]


async def test_a_tensor_cannot_bound_a_slice(gpu):
    with pytest.raises(InvalidRequestError, match=r"not Tensor; .* index by an integer tensor"):
        gpu.zeros(4)[: gpu.ones((), dtype="int64")]


async def test_length_and_iteration(gpu):
    x = await gpu.upload(CUBE)
    assert len(x) == 4
    assert [await row[0, 0].item() for row in x] == [0, 30, 60, 90]
    with pytest.raises(TypeError, match="0-d"):
        len(x[0, 0, 0])


@pytest.mark.parametrize("dtype", ALL)
async def test_assignment_leaves_its_neighbours_alone(gpu, dtype):
    rng = np.random.default_rng(0)
    target, source = (Input((size,), dtype).storage(rng) for size in (113, 111))
    x = await gpu.upload(target)
    x[1:-1], target[1:-1] = await gpu.upload(source), source
    assert (await x.numpy()).tobytes() == target.tobytes()


async def test_assignment_broadcasts_and_converts(gpu):
    x, expected = await gpu.upload(CUBE, "int32"), torch.tensor(CUBE).int()
    row = np.linspace(-2.9, 2.9, 6)
    x[1:3], expected[1:3] = await gpu.upload(row), torch.tensor(row)
    x[0, 0], expected[0, 0] = await gpu.upload(row[None, None]), torch.tensor(row)[None, None]
    assert_same(await x.numpy(), expected)


@pytest.mark.parametrize(
    ("target", "source"),
    [(at[1:], at[:-1]), (at[:-1], at[1:]), (at[:], at[::-1]), (at[:], at[:1]), (at[:], at[:])],
    ids=str,
)
async def test_overlapping_write_reads_the_old_values(gpu, target, source):
    old = np.arange(100_003, dtype="float32")
    assigned, added = await gpu.upload(old), await gpu.upload(old)
    assigned[target] = assigned[source]
    added[target] += added[source]
    expected = old.copy()
    expected[target] = old[source]
    await assert_holds(assigned, expected)
    expected[target] += old[target]
    await assert_holds(added, expected)


async def test_adding_its_own_transpose(gpu):
    square = np.arange(111 * 111, dtype="float32").reshape(111, 111)
    x = await gpu.upload(square)
    x += x.T
    await assert_holds(x, square + square.T)


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: xp.reshape(x, (20, 6)),
        lambda xp, x: xp.permute(x, (2, 0, 1)),
        lambda xp, x: xp.narrow(x, 1, 1, 3),
        lambda xp, x: xp.diagonal(x, 1, 1, 2),
        lambda xp, x: xp.split(x, 4, 2)[1],
        lambda xp, x: xp.squeeze(xp.unsqueeze(xp.transpose(x, 0, 1), 1)),
    ],
    ids=["reshape", "permute", "narrow", "diagonal", "split", "squeeze"],
)
async def test_a_write_to_a_view_reaches_its_base(gpu, view):
    x, expected = await gpu.upload(CUBE), torch.tensor(CUBE)
    copy = ops.clone(x)
    view(ops, x)[1:] *= -2
    view(torch, expected)[1:] *= -2
    assert_same(await x.numpy(), expected)
    await assert_holds(copy, CUBE)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda x: operator.iadd(x, 0.5), "float32 result does not fit int8"),
        (lambda x: operator.itruediv(x, 2), "float32 result does not fit int8"),
        (lambda x: operator.iadd(x[0], x), "cannot be written"),
        (lambda x: operator.ipow(x, -1), "negative"),
        (lambda x: operator.setitem(x, 0, x[0, :2]), "do not broadcast"),
        (lambda x: operator.setitem(x, 0, 128), "128 does not fit"),
        (lambda x: operator.iadd(ops.broadcast_to(x, (2, *x.shape)), 1), "share memory"),
        (lambda x: operator.iadd(ops.sliding_window(x, 2, 3, 1), 1), "share memory"),
    ],
)
async def test_refused_write_changes_nothing(gpu, write, cause):
    x = await gpu.upload(CUBE, "int8")
    with pytest.raises(InvalidRequestError, match=cause):
        write(x)
    await assert_holds(x, CUBE.astype("int8"))


async def test_a_refused_number_names_its_op_on_any_call(gpu):
    def padded(x, value=300):
        return ops.pad(x, (1, 1), value=value)

    x = gpu.ones(3, dtype="int8")
    for call in (padded, padded, gpu.pipeline(padded)):
        with pytest.raises(InvalidRequestError, match=r"^pad: 300 does not fit"):
            await call(x)
        await padded(x, 3)
