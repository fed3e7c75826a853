"""What the table cannot say of BLAS: writes to two tensors, shared storage, and the settings."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import baracuda_actor as ba
from baracuda_actor import ops
from tests.ops import oracle
from tests.ops.table import OPS, run, views_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def listed(*tensors):
    return [(await x.numpy()).tolist() for x in tensors]


@pytest.mark.parametrize("is_traced", [False, True])
async def test_rows_and_columns_of_one_matrix_change_places(gpu, is_traced):
    def shuffle(a):
        ops.swap(a[0], a[1])
        ops.rot(a[:, 0], a[:, 2], 0, 1)
        ops.axpy(a[0, 0], a[1], a[0])

    a = await gpu.upload([[1, 2, 3], [4, 5, 6]], "float32")
    (gpu.pipeline(shuffle) if is_traced else shuffle)(a)
    assert await listed(a) == [[[24, 17, -10], [3, 2, -1]]]


async def test_a_source_that_overlaps_its_destination_is_read_first(gpu):
    x = await gpu.upload([1, 2, 3, 4], "float32")
    ops.copy(x[:-1], x[1:])
    ops.axpy(10, x[::-1], x)
    assert await listed(x) == [[31, 21, 12, 13]]


async def test_two_destinations_that_overlap_are_refused(gpu):
    x = gpu.ones(4)
    for swap in (lambda x: ops.swap(x[:-1], x[1:]), gpu.pipeline(lambda x: ops.swap(x, x))):
        with pytest.raises(ba.InvalidRequestError, match="swap: its two destinations overlap"):
            swap(x)


@pytest.mark.parametrize("asked", [0, 1])
async def test_a_failed_rotation_changes_neither_and_either_reports_it(gpu, asked):
    pair = gpu.ones(2), gpu.zeros(2)
    bad = ops.embedding(await gpu.upload([5]), gpu.ones(2, 2))[0, 0]
    ops.rot(*pair, bad, 1)
    with pytest.raises(ba.IndexOutOfRangeError):
        await (pair[asked] + 1)
    assert await listed(*pair) == [[1, 1], [0, 0]]


async def test_a_pipeline_follows_a_swap_of_its_weights(gpu):
    x, y = gpu.ones(2), gpu.zeros(2)
    doubled = gpu.pipeline(lambda: y * 2)
    before = doubled()
    ops.swap(x, y)
    assert await listed(before, doubled()) == [[0, 0], [2, 2]]


async def test_factors_may_change_with_each_call(gpu):
    a = gpu.eye(8)
    step = gpu.pipeline(lambda alpha, beta: ops.gemm(a @ a, a, a, alpha, beta))
    for alpha, beta in [(2.0, 0.0), (-1.0, 4.0)]:
        for result in (step(alpha, beta), ops.gemm(a, a, a, alpha, beta)):
            assert_array_equal(await result.numpy(), (alpha + beta) * np.eye(8))


@pytest.mark.cuda
@pytest.mark.parametrize("settings", [{"gemm_candidates": 8}, {"portable_kernels": True}], ids=str)
async def test_products_under_each_setting(device, settings):
    async with ba.Service(device, ba.Settings(**settings)) as gpu:
        for name, dtype in [
            ("linear", "bfloat16"),
            ("gemm", "complex64"),
            ("scaled_matmul", "float8_e4m3fn"),
            ("scaled_matmul", "int8"),
        ]:
            for sample in OPS[name].basic(dtype):
                ran = await run(gpu, dataclasses.replace(sample, op=name))
                arrays = views_of(sample, ran.arrays)
                oracle.assert_matches(OPS[name], sample, arrays, [await ran.result.numpy()])
