"""The norms that move their running statistics in place."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from baracuda_actor import InvalidRequestError, ops

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
async def test_each_call_moves_them_as_in_pytorch(gpu, name, is_traced):
    ours, theirs = (gpu.zeros(6), gpu.ones(6)), (torch.zeros(6), torch.ones(6))

    def norm(x):
        return getattr(ops, name)(x, *ours, None, None, True, 0.25)

    step = gpu.pipeline(norm) if is_traced else norm
    for batch in np.random.default_rng(0).normal(3, 2, (2, 4, 6, 9)).astype("float32"):
        reference = getattr(torch.nn.functional, name)
        expected = reference(torch.from_numpy(batch), *theirs, None, None, True, 0.25)
        assert_allclose(await step(await gpu.upload(batch)).numpy(), expected, atol=1e-5)
        for running, wanted in zip(ours, theirs, strict=True):
            assert_allclose(await running.numpy(), wanted, rtol=1e-5)


async def test_a_bad_call_leaves_them_alone(gpu):
    mean = gpu.zeros(6)
    with pytest.raises(InvalidRequestError, match="batch_norm: running_var has shape"):
        ops.batch_norm(gpu.ones(4, 6), mean, gpu.ones(5), training=True)
    assert not (await mean.numpy()).any()
