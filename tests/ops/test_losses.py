"""What a comparison with PyTorch cannot show of the losses."""

import math
from functools import partial

import numpy as np
import pytest

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops, value_and_grad
from baracuda_actor.pipelines.passes import optimise
from baracuda_protocol import Backward
from baracuda_protocol.loss_margins import MarginTerms, MarginTermsBackward
from tests.pipelines.support import floats, spec, traced

pytestmark = pytest.mark.asyncio(loop_scope="session")

SCORES, TARGETS = spec(64, 100, dtype="bfloat16"), spec(64, dtype="int64")
FUSED = {
    ops.mse_loss: [SCORES],
    ops.huber_loss: [SCORES],
    ops.binary_cross_entropy_with_logits: [SCORES],
    ops.gaussian_nll_loss: [SCORES, SCORES],
    ops.triplet_margin_loss: [SCORES, SCORES],
    ops.cosine_embedding_loss: [SCORES, TARGETS],
    ops.multi_margin_loss: [TARGETS],
    ops.multilabel_margin_loss: [spec(64, 100, dtype="int64")],
    partial(ops.cross_entropy, label_smoothing=0.1): [TARGETS],
}


async def test_nothing_as_large_as_the_input_is_stored():
    for loss, others in FUSED.items():
        nodes = optimise(traced(loss, SCORES, *others)).nodes
        assert max(x.layout.size for node in nodes for x in node.results) < SCORES.size, loss


@pytest.mark.parametrize("loss", [ops.nll_loss, ops.multi_margin_loss])
async def test_the_backward_for_class_indices_stores_only_the_gradient(loss):
    def backward(grad, *tensors):
        return grad.owner.submit(Backward(loss.message(*tensors), grad))

    nodes = optimise(traced(backward, spec(dtype="bfloat16"), SCORES, TARGETS)).nodes
    assert sum(x.layout.size >= SCORES.size for node in nodes for x in node.results) == 1


async def test_the_margins_messages_check_what_they_are_given(gpu):
    x, target = gpu.ones(2, 3), gpu.arange(2)
    causes = {
        "rows of classes": MarginTerms(x[:, :0], target),
        "target has shape": MarginTerms(x, target[:, None]),
        "target is float32": MarginTerms(x, x),
        r"must be float32 \(2,\)": MarginTermsBackward(x, target, grad=x),
        "grad is int64": MarginTermsBackward(x, target, grad=target),
    }
    for cause, request in causes.items():
        with pytest.raises(InvalidRequestError, match=cause):
            gpu.submit(request)


async def test_values_that_pytorch_refuses_give_nan(gpu):
    bad, good = await floats(gpu, [-0.5, 1.5, 1]), await floats(gpu, [1, 1, 1])
    for x, target in ((bad, good), (good, bad)):
        terms = await ops.binary_cross_entropy(x, target, reduction="none").numpy()
        np.testing.assert_array_equal(terms, [math.nan, math.nan, 0])
    terms = await ops.gaussian_nll_loss(good, good, bad, reduction="none").numpy()
    assert np.isnan(terms).tolist() == [True, False, False]


async def test_an_ignored_target_takes_no_weight(gpu):
    weight, target = await floats(gpu, [math.nan, 1, 3]), await gpu.upload([1, -100, 2])
    value, gradient = value_and_grad(ops.nll_loss)(gpu.ones(3, 3), target, weight)
    assert await value.item() == -1
    np.testing.assert_array_equal(await gradient.numpy(), [[0, -0.25, 0], [0] * 3, [0, 0, -0.75]])


async def test_a_bad_target_fails_the_gradient_too(gpu):
    logits, target = gpu.ones(1, 3), await gpu.upload([3])
    for loss in (ops.cross_entropy, ops.nll_loss, ops.multi_margin_loss):
        value, gradient = value_and_grad(loss)(logits, target)
        with pytest.raises(IndexOutOfRangeError, match="3 is outside"):
            await gradient
        with pytest.raises(IndexOutOfRangeError, match="target 3 is outside the 3 classes"):
            await value
