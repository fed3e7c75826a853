"""Worked cases that GPU libraries have got wrong, and those where we differ from PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_actor import IndexOutOfRangeError, LinAlgError, ops
from baracuda_protocol.solver import NOT_FINITE
from tests.ops.inputs import INF, NAN
from tests.ops.oracle import assert_same

pytestmark = pytest.mark.asyncio(loop_scope="session")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


@pytest.mark.parametrize("product", [ops.matmul, ops.linear])
async def test_float32_products_keep_every_bit(gpu, product):
    result = product(gpu.eye(256), gpu.full((256, 256), 2049.0))
    assert_array_equal(await result.numpy(), 2049)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("size", [3, 8, 64, 100])
async def test_the_relu_of_a_linear_layer_keeps_nan(gpu, dtype, size):
    x, weight = gpu.ones(size, size, dtype=dtype), gpu.ones(size, size, dtype=dtype)
    x[0, 0] = NAN
    result = await ops.linear(x, weight, weight[0], activation="relu").numpy()
    assert_array_equal(result[:2, -1].astype("float32"), [NAN, size + 1])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
async def test_integer_division_by_zero_gives_zero(gpu, dtype):
    x, zero = await gpu.upload([0, 1, 100], dtype), gpu.zeros(3, dtype=dtype)
    for result in (x // zero, x % zero, ops.div(x, zero, rounding_mode="trunc")):
        assert_array_equal(await result.numpy(), 0)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
async def test_lowest_integer_over_minus_one_wraps(gpu, dtype):
    lowest = np.iinfo(dtype).min
    x, minus_one = await gpu.upload([lowest], dtype), await gpu.upload([-1], dtype)
    assert await (x // minus_one).item() == lowest
    assert await (x % minus_one).item() == 0


async def test_signs_of_zero(gpu):
    zeros = await gpu.upload([0.0, -0.0], "float32")
    assert np.signbit(await (-zeros).numpy()).tolist() == [True, False]
    assert np.signbit(await abs(zeros).numpy()).tolist() == [False, False]
    assert (await (1 / zeros).numpy()).tolist() == [INF, -INF]


async def test_a_number_is_compared_in_the_tensors_dtype(gpu):
    x, expected = await gpu.upload([0.1, 0.2], "float16"), torch.tensor([0.1, 0.2]).half()
    assert_same(await (x == 0.1).numpy(), expected == 0.1)
    assert_same(await (x < 0.1).numpy(), expected < 0.1)


async def test_half_with_a_complex_number_gives_complex64(gpu):
    x = await gpu.upload([1, 2], "float16")
    assert_array_equal(await (x * 1j).numpy(), np.complex64([1j, 2j]), strict=True)


async def test_scalars_are_not_frozen_into_a_plan(gpu):
    x = await gpu.upload([1, 2], "float32")
    for number in (2.0, 3.0, -0.5):
        assert_array_equal(await ops.add(x, x, alpha=number).numpy(), [1 + number, 2 + 2 * number])
        assert_array_equal(await (x * number).numpy(), [number, 2 * number])
        assert_array_equal(await gpu.full(2, number).numpy(), [number, number])


async def test_layer_norm_with_a_large_mean(gpu):
    signs = np.resize(np.float32([1, -1]), (3, 1024))
    result = ops.layer_norm(await gpu.upload(signs + 10_000), (1024,))
    assert_allclose(await result.numpy(), signs, atol=0.01)


def mixed_batch(order):
    """Four times the identity, but matrix 1 is singular, and 3 and 4 are not finite."""
    matrices = np.tile(4 * np.eye(order, dtype="float32"), (6, 1, 1))
    matrices[1, 2, 2], matrices[3, 2, 0], matrices[4, 0, 0] = 0, NAN, INF
    return matrices


@pytest.mark.parametrize("order", [3, 300])
async def test_check_false_gives_a_status_for_each_matrix(gpu, order):
    a, sound = await gpu.upload(mixed_batch(order)), [0, 2, 5]
    factors, solutions = ops.cholesky(a, check=False), ops.solve(a, gpu.ones(order), check=False)
    for info in (factors.info, solutions.info):
        expected = np.int32([0, 3, 0, NOT_FINITE, NOT_FINITE, 0])
        assert_array_equal(await info.numpy(), expected, strict=True)
    assert_allclose((await factors.L.numpy())[sound], [2 * np.eye(order)] * 3, rtol=1e-6)
    assert_allclose((await solutions.result.numpy())[sound], 0.25, rtol=1e-6)


@pytest.mark.parametrize("order", [3, 300])
async def test_the_first_bad_matrix_is_named(gpu, order):
    a = await gpu.upload(mixed_batch(order))
    with pytest.raises(LinAlgError, match="matrix 1 of the batch is not positive definite"):
        await ops.cholesky(a)
    with pytest.raises(LinAlgError, match="matrix 1 of the batch is singular"):
        await ops.solve(a, gpu.ones(order))
    with pytest.raises(LinAlgError, match="matrix 3 of the batch holds NaN"):
        await ops.eigh(a).eigenvectors
    assert_allclose(await ops.eigh(a[5]).eigenvalues.numpy(), 4, rtol=1e-6)


async def test_a_bad_index_fails_its_dependents_and_nothing_else(gpu):
    table = await gpu.upload(normal(5, 8))
    dependent = ops.embedding(await gpu.upload([1, 5]), table) + 1
    with pytest.raises(IndexOutOfRangeError, match="index 5"):
        await dependent
    rows = ops.embedding(await gpu.upload([1, 4]), table)
    assert_array_equal(await rows.numpy(), normal(5, 8)[[1, 4]])


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
async def test_a_transform_twice_on_one_input(gpu, name):
    signal = normal(3, 513) if name == "rfft" else normal(3, 1026).view("complex64")
    x, expected = await gpu.upload(signal), getattr(np.fft, name)(signal)
    for result in [getattr(ops, name)(x) for _ in range(2)]:
        assert_allclose(await result.numpy(), expected, atol=1e-5 * abs(expected).max())
