"""What the table cannot say of quantisation."""

import numpy as np
import pytest

from baracuda_actor import ops

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_values_that_are_not_finite_saturate(gpu):
    x = await gpu.upload([np.inf, -np.inf, np.nan], "float32")
    assert (await ops.quantize(x, 0.5).numpy()).tolist() == [127, -128, -128]


async def test_fused_dynamic_quantize_equals_its_steps(gpu):
    def function(x):
        values, scales = ops.dynamic_quantize(ops.silu(x) * x)
        return values, ops.dequantize(values, scales, granularity="token")

    x = await gpu.upload(np.random.default_rng(0).standard_normal((9, 256)), "bfloat16")
    for fused, alone in zip(gpu.pipeline(function)(x), function(x), strict=True):
        np.testing.assert_array_equal(await fused.numpy(), await alone.numpy(), strict=True)
