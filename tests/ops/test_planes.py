"""What the table cannot say of pooling and sampling: fresh draws, wild grids, forged messages."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_actor as ba
from baracuda_actor import InvalidRequestError, ops
from baracuda_protocol import (
    Backward,
    FractionalMaxPool2d,
    GridSample,
    Interpolate,
    Layout,
    Operand,
)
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


@pytest.mark.parametrize("dtype", ["float16", "float32"])
async def test_images_too_large_for_the_cache_each_get_their_own_gradient(gpu, dtype):
    x = gpu.empty(5, 2, 1024, 1024, dtype=dtype)
    corners = await gpu.upload([[[[1, 1]]], [[[-1, 1]]]] * 2 + [[[[1, -1]]]], dtype)
    grad = (gpu.arange(10, dtype=dtype) + 1).reshape(5, 2, 1, 1)
    request = GridSample(x, corners, "nearest", align_corners=True)
    found = gpu.submit(Backward(request, grad)).input
    expected = np.zeros((5, 2, 2, 2))
    expected[range(5), :, [1, 1, 1, 1, 0], [1, 0, 1, 0, 1]] = np.arange(1, 11).reshape(5, 2)
    assert_array_equal(await found[..., ::1023, ::1023].numpy(), expected)
    assert await found.sum().item() == expected.sum()


@pytest.mark.parametrize(
    ("op", "shape", "options"),
    [
        ("adaptive_max_pool2d", (2, 19, 31, 23), [(3, 4)]),
        ("adaptive_max_pool3d", (19, 7, 8, 9), [(2, 3, 4)]),
        ("fractional_max_pool2d", (2, 19, 31, 13), [5, (9, 4)]),
        ("fractional_max_pool3d", (1, 3, 9, 71, 71), [3, (4, 41, 41)]),  # Several rounds a block.
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
async def test_wide_windows_that_share_a_peak_add_up_there(gpu, op, shape, options, dtype):
    x = torch.randn(shape, generator=torch.manual_seed(0)).half().float().requires_grad_()
    eighths = (2 * torch.randint(4, (*shape[:2], len(shape) - 2)) + 1) / 8
    samples = {"_random_samples": eighths} if "fractional" in op else {}
    pooled = getattr(torch.nn.functional, op)(x, *options, **samples)
    pooled.backward(grad := torch.randint_like(pooled, 1, 9))

    async def upload(tensor):
        return await gpu.upload(tensor.detach().numpy().astype(dtype))

    given = {name: await upload(one) for name, one in samples.items()}
    request = getattr(ops, op).message(await upload(x), *options, **given)
    (found,) = gpu.submit(Backward(request, await upload(grad), wrt="input"))
    assert x.grad.max() > 8
    assert_array_equal(await found.numpy(), x.grad.numpy())


async def test_a_cubic_of_nan_is_nan(gpu):
    sampled = ops.grid_sample(gpu.ones(1, 1, 2, 2), gpu.full((1, 1, 1, 2), np.nan), "bicubic")
    assert np.isnan(await sampled.item())


async def test_resizing_to_the_same_size_spreads_no_infinity(gpu):
    host = np.array([[[[1, -np.inf, 2], [3, 4, np.nan]]]], "float32")
    x = await gpu.upload(host)
    request = Interpolate(x, (2, 3), mode="bilinear")
    assert_array_equal(await gpu.submit(request).numpy(), host)
    assert_array_equal(await gpu.submit(Backward(request, x)).input.numpy(), host)


async def test_the_gradient_of_a_nearest_pixel_follows_its_rounding(gpu):
    """At this size, the place of a pixel among the results rounds both ways."""
    resized = ops.interpolate.message(
        gpu.arange(150, dtype="float32").reshape(1, 1, 1, -1), (1, 54)
    )
    pixels = (await gpu.submit(resized).numpy()).astype(int).ravel()
    grad = gpu.submit(Backward(resized, gpu.ones(1, 1, 1, 54))).input
    assert_array_equal((await grad.numpy()).ravel(), np.bincount(pixels, minlength=150))


@pytest.mark.parametrize(
    ("op", "options"),
    [
        (ops.adaptive_avg_pool2d, {"output_size": 4}),
        (ops.adaptive_max_pool2d, {"output_size": 4}),
        (ops.fractional_max_pool2d, {"kernel_size": 2, "output_size": 4, "seed": 1, "draw": 0}),
        (ops.interpolate, {"size": 4, "mode": "bilinear"}),
        (ops.grid_sample, {}),
    ],
)
async def test_a_gradient_may_have_any_strides(gpu, op, options):
    grid = [gpu.randn(2, 4, 4, 2, seed=2)] * (op is ops.grid_sample)
    request = op.message(gpu.randn(2, 3, 6, 9, seed=1), *grid, **options)
    grad = gpu.randn(2, 3, 4, 8, seed=3)[..., ::-2].transpose(2, 3)
    found, expected = (gpu.submit(Backward(request, one)).input for one in (grad, grad.clone()))
    assert_allclose(await found.numpy(), await expected.numpy(), atol=1e-5)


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
