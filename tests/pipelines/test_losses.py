"""A pipeline takes a cross-entropy from its backward."""

import numpy as np
import pytest

from baracuda_actor import IndexOutOfRangeError, ops, value_and_grad
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.passes import optimise
from baracuda_actor.pipelines.passes.fusion import MAX_TENSORS
from baracuda_actor.pipelines.schedule import schedule
from baracuda_protocol import Backward, LinearCrossEntropy
from kernels_cuda.calls import Gemm
from tests.pipelines.support import spec, traced


def loss(matrices, target, **options):
    return ops.linear_cross_entropy(*matrices, target, **options)


def masked(matrices, target):
    mask = ops.cast(target > 0, matrices[0].dtype)
    return ops.sum(loss(matrices, target, reduction="none") * mask) / mask.sum()


def twice(matrices, target):
    return loss(matrices, target) * 0.5 + loss(matrices, target // 2) + matrices[0].sum()


def of_both(function):
    return lambda x, weight, target: value_and_grad(function)((x, weight), target)


def frozen(x, weight, target):
    return value_and_grad(ops.linear_cross_entropy)(x, weight, target)


def with_a_write_between(x, weight, target):
    x = x + 1
    request = LinearCrossEntropy(x, weight, target)
    value = x.owner.submit(request)
    x *= 2
    return value, x.owner.submit(Backward(request, weight[0, 0])).input


def with_its_grad_written_between(x, weight, target):
    request, grad = LinearCrossEntropy(x, weight, target), weight[0, 0] + 1
    value = x.owner.submit(request)
    grad *= 2
    return value, x.owner.submit(Backward(request, grad)).input


def with_its_loss_written_between(x, weight, target):
    request = LinearCrossEntropy(x, weight, target)
    value = x.owner.submit(request)
    value *= 2
    return value, x.owner.submit(Backward(request, weight[0, 0])).input


def with_its_factor_written_between(x, weight, target):
    request, factor = LinearCrossEntropy(x, weight, target), weight[0, 0] + 1
    value = x.owner.submit(request) * factor
    factor *= 2
    return value, x.owner.submit(Backward(request, factor)).input


PRODUCTS = {
    "plain": (of_both(loss), 3),
    "masked": (of_both(masked), 3),
    "twice": (of_both(twice), 6),
    "sliced": (of_both(lambda *given: loss(*given, reduction="none")[1:].sum()), 3),
    "frozen": (frozen, 2),
    "squared": (of_both(lambda *given: ops.square(loss(*given))), 4),
    "input written": (with_a_write_between, 4),
    "grad written": (with_its_grad_written_between, 3),
    "loss written": (with_its_loss_written_between, 4),
    "factor written": (with_its_factor_written_between, 4),
}


@pytest.mark.parametrize(("function", "count"), PRODUCTS.values(), ids=PRODUCTS)
async def test_the_logits_are_made_once_unless_the_loss_must_come_first(gpu, function, count):
    inputs = gpu.randn(6, 4, seed=1), gpu.randn(7, 4, seed=2), gpu.arange(6)
    nodes = optimise(traced(function, *(one.layout for one in inputs))).nodes
    assert sum(isinstance(one, Gemm) for node in nodes for one in plan_of(node).calls) == count

    def flat(*inputs):
        value, grads = function(*inputs)
        return value, *(grads if isinstance(grads, tuple) else [grads])

    for ours, alone in zip(gpu.pipeline(flat)(*inputs), flat(*inputs), strict=True):
        np.testing.assert_allclose(await ours.numpy(), await alone.numpy(), 1e-6, 1e-6)


async def test_a_bad_target_stops_a_write_between_the_loss_and_its_backward(gpu):
    x, count = gpu.ones(2, 3), gpu.zeros(())

    def step(target):
        value = gpu.submit(request := LinearCrossEntropy(x, x, target))
        count[...] += 1
        return value, gpu.submit(Backward(request, x[0, 0])).input

    with pytest.raises(IndexOutOfRangeError):
        await gpu.pipeline(step)(gpu.full((2,), 5))[0]
    assert await count.item() == 0


def test_many_losses_do_not_keep_all_their_gradients_at_once():
    def total(weight, x, targets):
        return sum(ops.linear_cross_entropy(x, weight, targets[i]) for i in range(64))

    weight = spec(4096, 1024)
    graph = optimise(
        traced(value_and_grad(total), weight, spec(2, 1024), spec(64, 2, dtype="int64"))
    )
    assert not any(type(node.request) is LinearCrossEntropy for node in graph.nodes)
    assert schedule(graph).arena_size < (MAX_TENSORS + 2) * weight.nbytes


def test_cross_entropy_and_its_gradient_are_one_op():
    graph = traced(value_and_grad(ops.cross_entropy), spec(6, 7), spec(6, dtype="int64"))
    names = [node.request.op_name() for node in optimise(graph).nodes]
    assert [name for name in names if "entropy" in name] == ["index_cross_entropy_backward"]


def test_a_large_loss_and_its_gradients_need_a_quarter_of_the_logits():
    x, weight = spec(8192, 4096, dtype="bfloat16"), spec(131072, 4096, dtype="bfloat16")
    graph = optimise(traced(of_both(loss), x, weight, spec(8192, dtype="int64")))
    needed = schedule(graph).arena_size + sum(plan_of(node).scratch for node in graph.nodes)
    assert needed < 0.26 * 8192 * 131072 * 2
