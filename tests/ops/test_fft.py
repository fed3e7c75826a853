"""The cache of FFT plans, and which calls a transform takes."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Fft, Ifft, Irfft, Layout, Operand, Rfft
from kernels_cuda import planning
from kernels_cuda.compiler import Compiler
from kernels_cuda.fft import MIN_CALLBACK_ELEMENTS, scaling_callback

LARGE = (MIN_CALLBACK_ELEMENTS // 1024, 1080)


async def test_plans_are_dropped_by_their_bytes(device):
    async with ba.Service(device, ba.Settings(fft_plan_cache_bytes=8 * 2500)) as gpu:
        x, made = await gpu.ones(4, dtype="complex64"), []
        for n in (1000, 1024, 1000, 512, 1024, 1000, 4096, 4096, 1000):
            before = gpu.statistics().plans
            await ops.fft(x, n)
            made.append(gpu.statistics().plans - before)
    assert made == [1, 1, 0, 1, 0, 1, 1, 0, 0]


async def test_many_lengths_give_numpy_s_values_and_keep_few_plans(device):
    signal = np.random.default_rng(0).standard_normal(4000).astype("float32").view("complex64")
    async with ba.Service(device, ba.Settings(fft_plan_cache_bytes=2**18)) as gpu:
        x = await gpu.upload(signal)
        for n in range(1, 2001, 1 if device == "cpu" else 97):
            assert_allclose(await ops.fft(x, n).numpy(), np.fft.fft(signal[:n]), atol=1e-3)
        assert len(gpu._running().jobs) < 10


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_large_inverse_is_one_call_whose_callback_compiles(dtype):
    request = Ifft(Operand(Layout.dense(LARGE, np.dtype(dtype)), 0))
    (call,) = planning.plan(request, request.infer()).calls
    assert call.scale == 1 / 1080 and Compiler("sm_80").linkable(scaling_callback(call))


@pytest.mark.cuda
@pytest.mark.asyncio(loop_scope="session")
@pytest.mark.parametrize(
    ("name", "dtype", "norm"),
    [("ifft", "complex64", None), ("ifft2", "complex128", None), ("rfft", "float32", "ortho")],
)
async def test_a_large_result_is_scaled_alone_and_in_a_graph(gpu, name, dtype, norm):
    block = np.random.default_rng(0).standard_normal((32, 2160)).astype(dtype)
    x = ops.clone(ops.broadcast_to(await gpu.upload(block), (LARGE[0] // 32, *block.shape)))
    transform, expected = getattr(ops, name), getattr(np.fft, name)(block, norm=norm)
    for result in (transform(x, norm=norm), gpu.pipeline(lambda: transform(x, norm=norm) + 0)()):
        assert_allclose(await result[-1].numpy(), expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("message", "size", "dtype"),
    [
        (Fft, 4096, "complex64"),
        (Ifft, 256, "complex64"),
        (Rfft, 8192, "float32"),
        (Irfft, 257, "complex64"),
    ],
)
def test_rows_of_a_power_of_two_take_one_kernel_and_no_scratch(message, size, dtype):
    request = message(Operand(Layout.dense((3, 5, size), np.dtype(dtype)), 0), norm="ortho")
    plan = planning.plan(request, request.infer())
    (launch,) = plan.calls
    assert launch.kernel.struct.startswith("fft::Rows") and not plan.scratch


def test_a_large_transform_of_a_middle_axis_copies_nothing():
    request = Ifft(Operand(Layout.dense((64, 1024, 1024), np.dtype("complex64")), 0), dim=1)
    (call,) = planning.plan(request, request.infer()).calls
    assert (call.batch, call.shifts[-1]) == (1024, (63 * 2**23, 63 * 2**23))


@pytest.mark.asyncio(loop_scope="session")
@pytest.mark.parametrize(("name", "n"), [("fft", None), ("ifft", None), ("fft", 1080)])
async def test_large_slices_are_transformed_one_by_one(gpu, name, n):
    signals = np.random.default_rng(0).standard_normal((5, 1000, 1054), "float32").view("complex64")
    x, transform = (await gpu.upload(signals))[::-2], partial(getattr(ops, name), n=n, dim=1)
    expected = getattr(np.fft, name)(signals[::-2], n, axis=1)
    for result in (transform(x), gpu.pipeline(transform)(x)):
        assert_allclose(await result.numpy(), expected, atol=1e-5 * abs(expected).max())
