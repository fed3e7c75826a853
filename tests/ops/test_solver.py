"""Solvers on hard matrices, where no two answers agree, judged by residual and orthogonality."""

import numpy as np
import pytest
import torch
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_actor import LinAlgError, ops
from baracuda_protocol.solver import NOT_FINITE
from tests.ops.inputs import varied
from tests.ops.samples.matrices import with_singular_values
from tests.ops.test_numbers import mixed_batch

pytestmark = pytest.mark.asyncio(loop_scope="session")
dtypes = pytest.mark.parametrize("dtype", ["float32", "complex128"])
orders = pytest.mark.parametrize("order", [12, 64, 100])
shapes = pytest.mark.parametrize("shape", [(32, 32), (64, 19), (19, 64), (100, 80)], ids=str)


def graded(shape, dtype, smallest):
    """Three matrices whose singular values fall evenly, on a log scale, from 1."""
    values = np.geomspace(1, smallest, min(shape))
    return with_singular_values(np.random.default_rng(shape), (3, *shape), dtype, values)


def hard(shape, dtype):
    """Ill conditioned; of rank 1; and with a repeated and a zero column."""
    first, second, third = graded(shape, dtype, 1e-20)
    second[:], third[:, 1], third[:, 3] = 1, third[:, 0], 0
    return np.stack([first, second, third]).astype(dtype)


def extreme(shape, dtype):
    """Their squares overflow, or vanish."""
    limits = np.finfo(dtype)
    sizes = np.float64([limits.max, limits.tiny, 1]) ** 0.7
    return (graded(shape, dtype, 1e-3) * sizes[:, None, None]).astype(dtype)


kinds = pytest.mark.parametrize("kind", [hard, extreme])


async def fetched(results):
    return [(await x.numpy()).astype(np.complex128) for x in results]


def adjoint(matrices):
    return matrices.conj().mT


def assert_small(residual, *scales, dtype):
    """For each matrix, against the product of these norms, as backward stability promises."""
    sizes = np.prod([norm(np.complex128(x), 2, (-2, -1)) for x in scales], 0)
    allowed = 4 * (max(residual.shape[-2:]) + 4) * np.finfo(dtype).eps
    assert (norm(residual, 2, (-2, -1)) / sizes).max() <= allowed


def assert_orthonormal(columns, dtype):
    assert_small(adjoint(columns) @ columns - np.eye(columns.shape[-1]), dtype=dtype)


@dtypes
@shapes
@kinds
async def test_qr(gpu, kind, shape, dtype):
    q, r = await fetched(ops.qr(await gpu.upload(a := kind(shape, dtype))))
    assert_small(q @ r - a, a, dtype=dtype)
    assert_orthonormal(q, dtype)
    assert not np.tril(r, -1).any()


@dtypes
@shapes
@kinds
async def test_svd(gpu, kind, shape, dtype):
    u, s, vh = await fetched(ops.svd(await gpu.upload(a := kind(shape, dtype)), False))
    assert_small(u * s[:, None] @ vh - a, a, dtype=dtype)
    assert_orthonormal(u, dtype)
    assert_orthonormal(adjoint(vh), dtype)
    assert (np.diff(s.real, append=0) <= 0).all()


@pytest.mark.cuda
@pytest.mark.parametrize(("shape", "dtype"), [((530, 512), "float32"), ((512, 520), "complex64")])
@kinds
async def test_large_svd(gpu, kind, shape, dtype):
    await test_svd(gpu, kind, shape, dtype)


@pytest.mark.cuda
async def test_large_svd_of_zeros(gpu):
    u, s, vh = await fetched(ops.svd(gpu.zeros(530, 512)))
    assert_array_equal(s, 0)
    assert_orthonormal(u, "float32")
    assert_orthonormal(vh, "float32")


@dtypes
@orders
async def test_eig(gpu, order, dtype):
    values, vectors = await fetched(ops.eig(await gpu.upload(a := hard((order, order), dtype))))
    assert_small(a @ vectors - vectors * values[:, None], a, vectors, dtype=dtype)


@dtypes
@orders
async def test_eigh(gpu, order, dtype, request):
    a = hard((order, order), dtype)
    values, vectors = await fetched(ops.eigh(await gpu.upload(a := a + adjoint(a))))
    assert_small(a @ vectors - vectors * values[:, None], a, dtype=dtype)
    assert_orthonormal(vectors[::2], dtype)
    if gpu.device != "cpu" and (order, dtype) == (100, "complex128"):
        reason = "cuSOLVER's vectors for this constant matrix are orthogonal to only 7e-7"
        request.applymarker(pytest.mark.xfail(reason=reason))
    assert_orthonormal(vectors[1], dtype)


@orders
async def test_real_pivots_are_lapack_s(gpu, order):
    a = np.random.default_rng(0).standard_normal((3, order, order))
    for matrices in (a, a[0]):
        pivots = await ops.lu_factor(await gpu.upload(matrices)).pivots.numpy()
        assert_array_equal(pivots, torch.linalg.lu_factor(torch.from_numpy(matrices)).pivots)


@dtypes
@orders
async def test_systems(gpu, order, dtype):
    a = graded((order, order), dtype, 100 * order * np.finfo(dtype).eps).astype(dtype)
    b = varied(np.random.default_rng(0), (3, order, 2), dtype).astype(dtype)
    matrices, sides = await gpu.upload(a), await gpu.upload(b)
    routes = [ops.solve(matrices, sides), ops.lstsq(matrices, sides)]
    for x in await fetched([*routes, ops.lu_solve(*ops.lu_factor(matrices), sides)]):
        assert_small(a @ x - b, a, x, dtype=dtype)
    (inverse,) = await fetched([ops.inv(matrices)])
    assert_small(a @ inverse - np.eye(order), a, inverse, dtype=dtype)


@dtypes
@orders
async def test_cholesky(gpu, order, dtype):
    root = graded((order, order), dtype, (10 * order * np.finfo(dtype).eps) ** 0.5)
    a, b = (root @ adjoint(root)).astype(dtype), np.ones((order, 1), dtype)
    factors = ops.cholesky(await gpu.upload(a))
    lower, x = await fetched([factors, ops.cholesky_solve(await gpu.upload(b), factors)])
    assert_small(lower @ adjoint(lower) - a, a, dtype=dtype)
    assert_small(a @ x - b, a, x, dtype=dtype)


async def test_lstsq_takes_columns_of_very_different_sizes_for_independent(gpu):
    times = np.linspace(0, 1, 500)
    design = await gpu.upload(np.stack([1e-12 * times**0, times, 1e12 * times**2], 1), "float32")
    fit = ops.lstsq(design, await gpu.upload(3 + 2 * times + times**2, "float32"))
    assert_allclose(await fit.numpy(), [3e12, 2, 1e-12], rtol=1e-4)


@pytest.mark.parametrize("order", [3, 70])
async def test_a_bad_matrix_spoils_only_its_own_results(gpu, order):
    a, sound = await gpu.upload(mixed_batch(order)), [0, 2, 5]
    lu, pivots, lu_info = ops.lu_factor(a, check=False)
    inverse, inverse_info = ops.inv(a, check=False)
    for info in (lu_info, inverse_info):
        assert_array_equal(await info.numpy(), [0, 3, 0, NOT_FINITE, NOT_FINITE, 0])
    identity = gpu.eye(order)
    factors = ops.cholesky(a, check=False).L
    for result in (
        inverse,
        ops.lu_solve(lu, pivots, identity),
        ops.cholesky_solve(identity, factors),
    ):
        assert_allclose((await result.numpy())[sound], [np.eye(order) / 4] * 3, rtol=1e-6)
    with pytest.raises(LinAlgError, match="matrix 1 of the batch lacks full rank"):
        await ops.lstsq(a, identity)


async def test_a_truncated_svd_of_too_low_a_rank_is_finite(gpu):
    u, s, vh = await fetched(ops.svd_truncated(await gpu.upload(a := np.eye(6, 3) * [2, 0, 0]), 3))
    assert_allclose(u * s @ vh, a, atol=1e-12)
