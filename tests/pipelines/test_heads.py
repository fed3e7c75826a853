"""Attention stores its heads side by side, where a copy would follow."""

import numpy as np
import pytest

from baracuda_actor import ops
from baracuda_actor.pipelines.passes import optimise
from tests.pipelines.support import spec, traced
from tests.pipelines.test_passes import names

ATTENTION = "scaled_dot_product_attention"


def attend(x, **options):
    return ops.scaled_dot_product_attention(x, x * 2, x, **options)


def joined(heads):
    return heads.transpose(-3, -2).reshape((*heads.shape[:-3], heads.shape[-2], -1))


def overwritten(x):
    heads = attend(x)
    heads[0] = 0
    return joined(heads)


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda x: joined(attend(x)), False),
        (lambda x: attend(x).transpose(1, 2), False),
        (lambda x: joined(attend(x)[:1]), True),
        (lambda x: attend(x).transpose(0, 2), True),
        (lambda x: attend(x[0, 0]).T, True),
        (lambda x: (joined(heads := attend(x)), heads), True),
        (lambda x: joined(attend(x, return_lse=True).output), True),
        (overwritten, True),
    ],
)
def test_only_a_copy_of_the_whole_that_is_its_one_use_goes(function, copies):
    steps = names(optimise(traced(function, spec(2, 3, 5, 8))))
    assert ATTENTION in steps and (steps[-1] != ATTENTION) == copies


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3, 19, 32), "float16"),
        ((3, 2, 211, 64), "bfloat16"),
        ((2, 2, 3, 70, 20), "float16"),
        ((3, 70, 9), "float32"),
    ],
)
async def test_the_result_is_that_of_the_ops_one_by_one(gpu, shape, dtype):
    def function(x):
        return joined(attend(x, is_causal=True))

    x = await gpu.upload(np.random.default_rng(0).standard_normal(shape), dtype)
    np.testing.assert_array_equal(
        await gpu.pipeline(function)(x).numpy(), await function(x).numpy()
    )


async def test_a_bad_length_is_still_reported(gpu):
    step = gpu.pipeline(lambda x, lengths: joined(attend(x, kv_lengths=lengths)))
    with pytest.raises(IndexError, match=f"^{ATTENTION}: kv_lengths holds 6"):
        await step(gpu.ones((2, 3, 5, 8)), await gpu.upload([5, 6]))
