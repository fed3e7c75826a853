"""What the table cannot say of pooling and sampling: fresh draws, wild grids, forged messages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_actor as ba
from baracuda_actor import InvalidRequestError, ops
from baracuda_protocol import Backward, FractionalMaxPool2d, GridSample, Layout, Operand
from baracuda_protocol.vision_pools import (
    AdaptiveAvgPoolBackward,
    AdaptiveMaxPoolBackward,
    FractionalMaxPoolBackward,
)
from baracuda_protocol.vision_sampling import GridSampleBackward, InterpolateBackward

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_each_call_pools_other_windows_and_its_gradient_follows_them(gpu):
    """The sum of the peaks is also the sum of the input times its gradient."""
    x = await gpu.upload(np.random.default_rng(0).permutation(3600).reshape(9, 20, 20), "float32")
    step = ba.value_and_grad(lambda x: ops.fractional_max_pool2d(x, 2, 14).sum())
    pipeline, grads = gpu.pipeline(step), set()
    for value, grad in (step(x), step(x), pipeline(x), pipeline(x)):
        assert await value.item() == await (x * grad).sum().item()
        grads.add((await grad.numpy()).tobytes())
    assert len(grads) == 4
    with pytest.raises(InvalidRequestError, match="needs the seed"):
        gpu.submit(Backward(FractionalMaxPool2d(x, 2, 14), gpu.ones(9, 14, 14)))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("padding_mode", "expected"),
    [("zeros", [0] * 5), ("border", [1, 3, 1, 3, 1]), ("reflection", [1] * 5)],
)
async def test_a_wild_grid_stays_within_the_image(gpu, mode, padding_mode, expected):
    x = await gpu.upload([[[[1, 2, 3]]]], "float32")
    wild = [np.nan, np.inf, -np.inf, 2.0**100, -(2.0**100)]
    grid = await gpu.upload([[[[one, 0] for one in wild]]], "float32")
    request = GridSample(x, grid, mode, padding_mode, True)
    assert_array_equal((await gpu.submit(request).numpy()).ravel(), expected)
    grads = gpu.submit(Backward(request, gpu.ones(1, 1, 1, 5)))
    assert_array_equal((await grads.input.numpy()).ravel(), [*map(expected.count, (1, 2, 3))])


@pytest.mark.parametrize("name", ["input", "grid"])
async def test_one_gradient_of_a_sampling_is_what_it_is_beside_the_other(gpu, name):
    request = GridSample(gpu.randn(2, 11, 4, 5, seed=1), gpu.randn(2, 3, 7, 2, seed=2))
    grad = gpu.randn(2, 11, 3, 7, seed=3)
    (alone,) = gpu.submit(Backward(request, grad, wrt=name))
    both = gpu.submit(Backward(request, grad, wrt=["grid", "input"]))
    assert_allclose(await alone.numpy(), await getattr(both, name).numpy(), atol=1e-4)


async def test_a_cubic_of_nan_is_nan(gpu):
    sampled = ops.grid_sample(gpu.ones(1, 1, 2, 2), gpu.full((1, 1, 1, 2), np.nan), "bicubic")
    assert np.isnan(await sampled.item())


def of(*shape, dtype="float32"):
    return Operand(Layout.dense(shape, np.dtype(dtype)), 0)


X, GRID = of(2, 3, 8, 8), of(2, 4, 4, 2)
FORGED = [
    (AdaptiveAvgPoolBackward(X, (4, 0)), "not empty"),
    (AdaptiveAvgPoolBackward(X, ()), "must have channels"),
    (AdaptiveAvgPoolBackward(of(1, 2**32), (2**32,)), "overflow"),
    (AdaptiveMaxPoolBackward(X, of(2, 2, 4, 4), 2), "grad is"),
    (AdaptiveMaxPoolBackward(X, of(2, 3, 4, 4, dtype="float16"), 2), "grad is"),
    (AdaptiveMaxPoolBackward(X, X, 1), "must have channels"),
    (FractionalMaxPoolBackward(X, X, 2, 2, of(2, 3, 2)), "do not fit"),
    (FractionalMaxPoolBackward(X, X, 2, 1, of(1, 3, 2)), "has shape"),
    (FractionalMaxPoolBackward(X, X, 2, 1, of(2, 3, 2, dtype="int8")), "samples is int8"),
    (InterpolateBackward(X, (4,), None, "nearest", None), "has shape"),
    (InterpolateBackward(X, (4, 4), 1e-30, "bilinear", None), "does not make"),
    (GridSampleBackward(X, GRID, grad=X, wrt=("input",)), "grad is"),
    (GridSampleBackward(X, GRID, grad=of(2, 3, 4, 4), wrt=("grad",)), "wrt is"),
]


@pytest.mark.parametrize(("message", "cause"), FORGED, ids=lambda one: type(one).__name__)
async def test_a_backward_message_checks_its_own_fields(message, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        message.infer()
