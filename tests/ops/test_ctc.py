"""What the table cannot show of the CTC loss."""

from dataclasses import replace

import numpy as np
import pytest

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops, value_and_grad
from baracuda_protocol.loss_ctc import CtcLossBackward
from tests.gradients import autograd
from tests.gradients.samples import in_float64
from tests.ops.samples.loss_ctc import LONG
from tests.pipelines.support import floats

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_gradient_for_targets_longer_than_a_block(gpu):
    await autograd.check(gpu, in_float64(replace(LONG, op="ctc_loss")))


async def test_a_class_with_no_chance_has_no_gradient(gpu):
    """Of the three paths that give a 1, only that with the blank last is left."""
    half = np.log(0.5)
    log_probs = await floats(gpu, [[half, half], [0, -np.inf]])
    loss, grad = value_and_grad(ops.ctc_loss)(log_probs, await gpu.upload([1]), (2,), (1,))
    assert await loss.item() == pytest.approx(-half)
    np.testing.assert_allclose(await grad.numpy(), [[0.5, -0.5], [0, 0]], atol=1e-6)


async def test_the_backward_checks_what_it_is_given(gpu):
    given = gpu.zeros(2, 2), await gpu.upload([2]), (2,), (1,)
    for grad in (gpu.ones(2), gpu.ones((), dtype="float64")):
        with pytest.raises(InvalidRequestError, match="grad"):
            gpu.submit(CtcLossBackward(*given, grad=grad))
    with pytest.raises(IndexOutOfRangeError, match="a target of sample 0 is outside"):
        await gpu.submit(CtcLossBackward(*given, grad=gpu.ones(())))
