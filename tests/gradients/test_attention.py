"""The backward of attention, whose kernels depend on sizes and strides as other rules do not."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.pipelines.passes import optimise
from baracuda_protocol import Backward, ScaledDotProductAttention
from baracuda_protocol.attention import AttentionBackward
from tests.gradients import autograd
from tests.gradients.samples import size_of
from tests.ops.inputs import NAN, Input
from tests.ops.samples.attention import attend, long_sequences
from tests.ops.table import OPS
from tests.ops.test_attention import NAME, named
from tests.ops.test_numbers import normal
from tests.pipelines.support import listed, spec, traced

pytestmark = pytest.mark.asyncio(loop_scope="session")
SAMPLES = [one for one in OPS[NAME].samples() if not one.error and "one_nan" not in str(one)]
# These windows miss a whole tile by one key, and reach one key into the next.
SAMPLES += named(attend("float16", 256, 256, batch=(), window=(n, n)) for n in (142, 65))
MOST_ON_THE_CPU = 60_000


def param_of(sample):
    return pytest.param(sample, marks=[pytest.mark.cuda] * (size_of(sample) > MOST_ON_THE_CPU))


@pytest.mark.parametrize("sample", [*map(param_of, SAMPLES)], ids=str)
async def test_each_sample_has_the_gradients_of_pytorch(gpu, sample):
    await autograd.check(gpu, sample)


@pytest.mark.cuda
async def test_the_portable_kernel_takes_long_sequences_too(device):
    async with ba.Service(device, ba.Settings(portable_kernels=True)) as gpu:
        for sample in named(one for one in long_sequences() if not one.error):
            await autograd.check(gpu, sample)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("queries", [19, 130])
async def test_nan_past_kv_lengths_has_no_effect(gpu, dtype, queries):
    query, cache = await gpu.upload(normal(3, queries, 64), dtype), normal(3, 300, 64)
    lengths, found = [111, 0, 256], []
    spoiled = np.where(np.arange(300)[:, None] < np.reshape(lengths, (3, 1, 1)), cache, NAN)
    for array in (cache, spoiled):
        x, limits = await gpu.upload(array, dtype), await gpu.upload(lengths)
        grads = gpu.submit(
            Backward(ScaledDotProductAttention(query, x, x, kv_lengths=limits), query)
        )
        found.append(np.concatenate([await one.numpy() for one in grads], 1))
    assert np.isfinite(found[1]).all()
    assert_array_equal(*found)


@pytest.mark.parametrize(
    ("dtype", "length"), [("bfloat16", 19), ("bfloat16", 130), ("float32", 19)]
)
async def test_rows_that_a_mask_lowers_whole_have_even_weights(gpu, dtype, length):
    """Their log-sum-exp is the mask's own value, with no room for the logarithm of the sum."""
    x = await gpu.upload(normal(length, 64), dtype)
    mask = gpu.full((length, length), float(np.finfo("float32").min))
    request = ScaledDotProductAttention(x, x, x, mask)
    grads = gpu.submit(Backward(request, gpu.ones(length, 64, dtype=dtype), wrt=("query", "value")))
    rows, by_query, by_value = [(await one.numpy()).astype(float) for one in (x, *grads)]
    assert_allclose(by_value, 1, rtol=2**-7)
    slopes = (rows.sum(1) - rows.sum(1).mean()) / length
    assert_allclose(by_query, np.tile(slopes @ rows / 8, (length, 1)), atol=2**-7)


@pytest.mark.parametrize("layout", ["heads_inside", "offset", "broadcast"])
async def test_the_strides_of_the_gradient_make_no_difference(gpu, layout):
    given = Input((2, 2, 130, 64), "float16", layout=layout)
    x = await gpu.upload(normal(*given.shape), given.dtype)
    grad = given.view(await gpu.upload(given.storage(np.random.default_rng(0))))
    request = ScaledDotProductAttention(x, x, x)
    strided, dense = (gpu.submit(Backward(request, one)) for one in (grad, ops.contiguous(grad)))
    assert await listed(*strided) == await listed(*dense)


def gradients_of(query, key, value, **options):
    def loss(tensors):
        return ops.scaled_dot_product_attention(*tensors, **options).sum()

    return ba.value_and_grad(loss)((query, key, value))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
async def test_a_pipeline_attends_once_and_stores_no_scores(dtype):
    def step(*tensors):
        return gradients_of(*tensors[:3], attn_mask=tensors[3], is_causal=True)

    heads, mask = spec(2, 65536, 64, dtype=dtype), spec(65536, dtype=dtype)
    nodes = optimise(traced(step, heads, heads, heads, mask)).nodes
    names = [node.request.op_name() for node in nodes if node.request.family == "attention"]
    assert names == [NAME, "attention_backward"]
    assert max(x.layout.size for node in nodes for x in node.results) == math.prod(heads.shape)


async def test_the_kernel_s_own_message_checks_what_it_is_given(gpu):
    x, lse = gpu.ones(3, 8), gpu.ones(3)
    for name, wrong in [("output", x[1:]), ("grad", ops.cast(x, "float16")), ("grad_lse", x)]:
        fields = {"output": x, "lse": lse, "grad": x, name: wrong}
        with pytest.raises(ba.InvalidRequestError, match=f"{name} (is|has shape)"):
            gpu.submit(AttentionBackward(x, x, x, **fields))
