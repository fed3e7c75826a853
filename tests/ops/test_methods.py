"""A tensor's methods and bitwise operators do what PyTorch's do."""

import operator

import numpy as np
import pytest
import torch

from baracuda_actor import InvalidRequestError, Tensor, ops, value_and_grad
from tests.ops.oracle import assert_same, native
from tests.ops.table import OPS, run, views_of

pytestmark = pytest.mark.asyncio(loop_scope="session")

CUBE = np.arange(24, dtype="float32").reshape(2, 3, 4) - 5
BITS = np.int32([0, 1, -7, 93, 2**20])
COUNTS = np.int32([3, 0, 1, 2, 5])
METHODS = sorted(name for name in OPS if callable(getattr(Tensor, name, None)))

CALLS = {
    "reshape": lambda x: x.reshape(4, -1),
    "reshape to a tuple": lambda x: x.reshape((6, 4)),
    "reshape to one size": lambda x: x.reshape(-1),
    "permute": lambda x: x.permute(2, 0, 1),
    "repeat": lambda x: x.repeat(1, 2, 1),
    "flip": lambda x: x.flip(0, 2),
    "integers by name": lambda x: x.reshape(shape=(6, 4)).permute(dims=(1, 0)).flip(dims=[0]),
    "reshape to no dimensions": lambda x: x[:1, 0, 0].reshape(()),
    "flatten": lambda x: x.flatten(),
    "flatten the last": lambda x: x.flatten(1),
    "flatten the first": lambda x: x.flatten(end_dim=-2),
    "flatten nothing": lambda x: x[0, 0, 0].flatten(),
    "flatten an empty tensor": lambda x: x[:0].flatten(1),
    "real": lambda x: (x * (2 + 3j)).real,
    "imag": lambda x: (x * (2 + 3j)).imag,
    "mH": lambda x: (x * (2 + 3j)).mH,
    "mH of reals": lambda x: x.mH,
    "a chain": lambda x: x.abs().clamp(max=9).sum(-1, keepdim=True) * x.numel(),
}


@pytest.mark.parametrize("function", CALLS.values(), ids=CALLS)
async def test_a_call_is_as_in_pytorch_alone_and_in_a_pipeline(gpu, function):
    x, expected = await gpu.upload(CUBE), function(native(CUBE)).resolve_conj()
    assert_same(await function(x).numpy(), expected)
    assert_same(await gpu.pipeline(function)(x).numpy(), expected)


@pytest.mark.parametrize("name", METHODS)
async def test_a_method_is_the_op_of_its_name(gpu, name):
    sample = OPS[name].samples()[0]
    ran = await run(gpu, sample)
    (x, *args), kwargs = sample.bind(views_of(sample, ran.storages))
    result = getattr(x, name)(*args, **kwargs)
    results = result if isinstance(result, tuple) else [result]
    for ours, expected in zip(results, ran.results, strict=True):
        np.testing.assert_array_equal(await ours.numpy(), await expected.numpy(), strict=True)


async def test_astype_and_to_cast(gpu):
    x = await gpu.upload(CUBE)
    assert_same(await x.astype(np.int8).numpy(), native(CUBE).to(torch.int8))
    assert_same(await x.to("float64").numpy(), native(CUBE).double())


async def test_tolist_gives_python_s_numbers(gpu):
    x = await gpu.upload(CUBE, "bfloat16")
    assert await x.tolist() == CUBE.tolist()
    assert type(await x[0, 0, 0].tolist()) is float


async def test_a_tensor_has_its_service_s_device_even_while_traced(gpu):
    devices = [gpu.ones(1).device]

    def function(x):
        devices.append(x.device)
        return x.sum()

    await gpu.pipeline(function)(gpu.ones(1))
    await value_and_grad(function)(gpu.ones(1))[0]
    await gpu.pipeline(value_and_grad(function))(gpu.ones(1))[0]
    assert devices == [gpu.device] * 4


async def test_flatten_refuses_dimensions_out_of_order(gpu):
    with pytest.raises(InvalidRequestError, match="comes after"):
        gpu.zeros(2, 3).flatten(1, 0)


@pytest.mark.parametrize("name", ["and", "or", "xor", "lshift", "rshift"])
async def test_bitwise_operator(gpu, name):
    apply, update = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    x, y = await gpu.upload(BITS), await gpu.upload(COUNTS)
    expected, alias = native(apply(BITS, COUNTS)), x[...]
    assert_same(await apply(x, y).numpy(), expected)
    assert_same(await apply(21, y).numpy(), native(apply(21, COUNTS)))
    assert update(x, y) is x
    assert_same(await alias.numpy(), expected)

    def with_number(y, number):
        return y * update(number, 2) + number

    result = gpu.pipeline(with_number)(y, 13)
    assert_same(await result.numpy(), native(with_number(COUNTS, 13)))


async def test_masks_combine(gpu):
    x = await gpu.upload(CUBE)
    chosen = ops.where(~(x > 3) & (x != 0) | (x == 9), x, 0)
    expected = np.where(~(CUBE > 3) & (CUBE != 0) | (CUBE == 9), CUBE, 0)
    assert_same(await chosen.numpy(), native(expected))
