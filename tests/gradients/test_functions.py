"""`value_and_grad`, alone and in a pipeline."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import baracuda_actor as ba
from baracuda_actor import InvalidRequestError, ops
from tests.pipelines.support import floats, listed

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture(params=["alone", "in_a_pipeline"])
def differentiate(request, gpu):
    if request.param == "alone":
        return ba.value_and_grad
    return lambda fn: gpu.pipeline(ba.value_and_grad(fn))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def network(xp, weights, x, scale):
    (first, bias), last = weights["hidden"], weights["last"]
    hidden = xp.layer_norm(xp.gelu(xp.linear(x, first, bias)), (6,))
    hidden = hidden + xp.glu(xp.linear(hidden, last.repeat(2, 1)))
    return (hidden @ last).log_softmax(-1)[:, 0].mean() * scale


async def test_a_network_has_the_gradients_of_pytorch(gpu, differentiate):
    *arrays, x = normal(6, 4), normal(6), normal(6, 6), normal(5, 4)
    ours = [await gpu.upload(one) for one in arrays]
    value, grads = differentiate(lambda *args, scale: network(ops, *args, scale))(
        {"last": ours[2], "hidden": (ours[0], ours[1])}, await gpu.upload(x), scale=3.0
    )
    theirs = [torch.tensor(one, requires_grad=True) for one in arrays]
    loss = network(functional, {"last": theirs[2], "hidden": theirs[:2]}, torch.tensor(x), 3.0)
    assert list(grads) == ["last", "hidden"] and type(grads["hidden"]) is tuple
    expected = [loss.detach(), *torch.autograd.grad(loss, theirs)]
    for found, wanted in zip([value, *grads["hidden"], grads["last"]], expected, strict=True):
        np.testing.assert_allclose(await found.numpy(), wanted, rtol=1e-10, atol=1e-13)


VIEWS = {
    "overlapping": lambda xp, x, i: x[1:] * x[:-1] + x.T[:, :3].T,
    "stepped": lambda xp, x, i: x[::-2, None, 1::2] * x[1, 2],
    "only_reshaped": lambda xp, x, i: x[None, ..., None],
    "broadcast": lambda xp, x, i: xp.broadcast_to(x[:, :1], (3, 4, 5))[1:],
    "diagonal": lambda xp, x, i: x[::-1].diagonal(1),
    "picked": lambda xp, x, i: x[:, i],
    "picked_twice": lambda xp, x, i: x.reshape(2, 2, 5)[i % 2, :, i],
    "rows": lambda xp, x, i: sum(n * row for n, row in enumerate(x)),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
async def test_views_have_the_gradients_of_finite_differences(gpu, differentiate, view):
    def loss(xp, x, index):
        return xp.sin(view(xp, x, index)).sum()

    x, index = normal(5, 4).T[::-1], np.array([[0, -1], [4, 0]])
    strided = (await gpu.upload(normal(5, 4))).T[::-1]
    _, grad = differentiate(lambda *args: loss(ops, *args))(strided, await gpu.upload(index))
    steps = 1e-6 * np.eye(20).reshape(20, 4, 5)
    slopes = [(loss(np, x + h, index) - loss(np, x - h, index)) / 2e-6 for h in steps]
    np.testing.assert_allclose((await grad.numpy()).ravel(), slopes, atol=1e-7)


async def test_only_the_first_argument_varies_even_if_a_tensor_comes_twice(gpu, differentiate):
    x = await floats(gpu, [1, 2])
    _, grads = differentiate(lambda pair, y: ops.sum(pair[0] * y + 3 * pair[1] * x))([x, x], x)
    assert await listed(*grads) == [[1, 2], [3, 6]]


async def test_what_the_value_does_not_depend_on_gets_zeros(gpu, differentiate):
    def loss(parts):
        ops.lgamma(parts[1])  # It has no backward, and needs none.
        return parts[0].split(1)[1] * parts[1].argmax() + ops.floor(parts[2]).sum()

    _, grads = differentiate(loss)([await floats(gpu, [1, 2]) for _ in range(3)])
    assert await listed(*grads) == [[0, 1], [0, 0], [0, 0]]


async def test_each_gradient_may_be_written_by_itself(gpu):
    def doubled(a, b):
        _, (first, second) = ba.value_and_grad(lambda x: ops.sum((x[0] + x[1]) * 3))((a, b))
        first *= 2
        _, spread = ba.value_and_grad(ops.sum)(a)
        spread += 1
        return first, second, spread

    x = await floats(gpu, [1, 2])
    for function in (doubled, gpu.pipeline(doubled)):
        assert await listed(*function(x, x)) == [[6, 6], [3, 3], [2, 2]]


async def test_a_step_updates_the_weights_that_it_closes_over_and_can_be_saved(gpu, tmp_path):
    weight, inner = await floats(gpu, [1, 2]), gpu.pipeline(lambda w, x: ops.sum((w - x) ** 2))

    def step(x, rate):
        value, grad = ba.value_and_grad(inner)(weight, x)
        weight[...] -= rate * grad
        return value

    train, x = gpu.pipeline(step), await floats(gpu, [3, 6])
    assert await listed(train(x, 0.25), train(x, 0.25), weight) == [20, 5, [2.5, 5]]
    await train.save(tmp_path / "step")
    assert await listed((await gpu.load_pipeline(tmp_path / "step"))(x, 0.25)) == 1.25


async def test_dropout_has_one_mask_in_a_call_and_another_in_the_next(gpu, differentiate):
    x = gpu.ones(64)
    function = differentiate(lambda x: ops.sum(ops.dropout(x) * gpu.arange(64)))
    calls = [await listed(*function(x)) for _ in range(2)]
    assert calls[0] != calls[1] and all(value == sum(grad) for value, grad in calls)


async def test_running_statistics_move_once_for_each_use(gpu, differentiate):
    mean, variance = gpu.zeros(1), gpu.ones(1)

    def normed(x):
        return ops.batch_norm(x, mean, variance, None, None, True, 0.5)[0]

    await differentiate(lambda x: normed(x) + normed(x))(await floats(gpu, [[1], [3]]))[1]
    assert await listed(mean, variance) == [[1.5], [1.75]]


async def test_the_gradient_goes_straight_through_codes_that_are_in_range(gpu, differentiate):
    def loss(pair):
        return ops.dequantize(ops.quantize(*pair)[::-1], pair[1]).sum()

    _, grads = differentiate(loss)((await floats(gpu, [1.125, -3, 99]), await floats(gpu, 0.5)))
    assert await listed(*grads) == [[1, 1, 0], (2 - 2.25) + 127]


def accumulates(x, buffer):
    total = x * 2
    total += x
    return total.sum()


def stores(x, buffer):
    buffer[...] = x
    return buffer.sum()


def changes_a_factor(x, buffer):
    value = ops.sum(x * buffer)
    buffer[:1] *= 2
    return value


def moves_statistics(x, buffer):
    return ops.batch_norm(
        (x * buffer).broadcast_to((2, 2)), buffer, buffer + 1, training=True
    ).sum()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (accumulates, "`add_in_place` writes in place"),
        (stores, "`assign` writes in place"),
        (changes_a_factor, "`mul_in_place` writes in place"),
        (moves_statistics, "`batch_norm` writes in place"),
        (lambda x, _: ops.lgamma(x).sum(), "`lgamma` has no backward"),
        (lambda x, _: ops.fft(x).abs().sum(), "no backward for complex numbers"),
        (lambda x, _: ba.value_and_grad(ops.prod)(x)[1].sum(), "`backward` has no backward"),
        (lambda x, _: x, r"one float, not a tensor of float32 \(2,\)"),
        (lambda x, _: x.argmax(), "one float, not a tensor of int64"),
        (lambda x, _: (x.sum(), x), "one float, not tuple"),
    ],
)
async def test_what_cannot_be_differentiated_is_refused(gpu, differentiate, function, cause):
    x = await floats(gpu, [1, 2])
    with pytest.raises(InvalidRequestError, match=cause):
        await differentiate(function)(x, x + 1)[1]
    x += 1
    assert await listed(x) == [2, 3]


async def test_a_loaded_pipeline_is_refused_unless_it_is_given_constants(gpu, tmp_path):
    x = await floats(gpu, [1, 2])
    await gpu.pipeline(ops.square).save(tmp_path / "square", x)
    loaded = await gpu.load_pipeline(tmp_path / "square")
    assert await listed(ba.value_and_grad(lambda w: ops.sum(w * loaded(x)))(x)[1]) == [1, 4]
    with pytest.raises(InvalidRequestError, match="`square` is a loaded pipeline"):
        ba.value_and_grad(lambda w: loaded(w).sum())(x)


async def test_the_first_argument_must_hold_floats(gpu):
    for first, cause in [(gpu.arange(2), "int64"), ([gpu.ones(1), 2.0], "float"), ({}, "nothing")]:
        with pytest.raises(InvalidRequestError, match=f"tensors of floats, not .*{cause}"):
            ba.value_and_grad(ops.sum)(first)
    with pytest.raises(InvalidRequestError, match="plain function"):
        ba.value_and_grad(listed)
