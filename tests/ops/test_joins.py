"""Messages that hold a sequence of tensors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydantic import ValidationError

from baracuda_actor import ops
from baracuda_protocol.limits import MAX_OPERANDS

pytestmark = pytest.mark.asyncio(loop_scope="session")

ARRAY = np.arange(24, dtype="float32").reshape(4, 6)


async def test_the_most_tensors_that_a_message_holds(gpu):
    x = await gpu.upload(np.arange(MAX_OPERANDS * 3, dtype="float32").reshape(-1, 3))
    rows = [x[i] for i in reversed(range(MAX_OPERANDS))]
    assert_array_equal(await ops.stack(rows).numpy(), (await x.numpy())[::-1])
    with pytest.raises(ValidationError, match=f"not {MAX_OPERANDS + 1}"):
        ops.cat([*rows, x[0]])


async def test_each_call_takes_its_own_tensors_in_order(gpu):
    x, y = await gpu.upload(ARRAY), await gpu.upload(-ARRAY)
    for tensors, signs in [([x, y], (1, -1)), ((y, x), (-1, 1)), ([x, y, x], (1, -1, 1))]:
        expected = np.concatenate([sign * ARRAY for sign in signs], 1)
        assert_array_equal(await ops.cat(tensors, dim=1).numpy(), expected)


async def test_a_pipeline_with_sequences_is_saved_and_loaded(gpu, tmp_path):
    def function(xp, weight, parts, scale):
        joined = xp.concatenate if xp is np else xp.cat
        wide = joined([parts[0] * scale, weight, *(x[:, 1:3] for x in parts)], 1)
        return xp.stack([wide, -wide, wide], 1), joined(parts), joined(parts[::-1])

    weight = await gpu.upload(ARRAY + 0.5)
    arrays = [ARRAY * i for i in range(12)]
    parts = [await gpu.upload(array) for array in arrays]
    step = gpu.pipeline(lambda parts, scale: function(ops, weight, parts, scale))
    await step.save(tmp_path / "step.safetensors", (parts, 1.0))
    for pipeline in (step, await gpu.load_pipeline(tmp_path / "step.safetensors")):
        expected = function(np, ARRAY + 0.5, arrays[::-1], 3.0)
        for result, array in zip(pipeline(parts[::-1], 3.0), expected, strict=True):
            assert_array_equal(await result.numpy(), array)
