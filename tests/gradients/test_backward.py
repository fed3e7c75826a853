"""The message `Backward`. A session runs these tests too."""

import numpy as np
import pytest
from pydantic import ValidationError

import baracuda_protocol as messages
from baracuda_actor import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol import Backward
from tests.gradients import autograd
from tests.gradients.samples import chosen
from tests.pipelines.support import floats, listed

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_it_gives_the_gradients_by_name(gpu):
    x, y = await floats(gpu, [[1, 2], [3, 4]]), await floats(gpu, [5, 6])
    grads = await gpu.blas.ask(Backward(messages.Mul(x, y), gpu.ones(2, 2)))
    assert await listed(grads.input, grads.other) == [[[5, 6], [5, 6]], [4, 6]]
    assert gpu.submit(Backward(messages.Mul(x, y), x, wrt="other"))._fields == ("other",)


async def test_numbers_may_change_with_each_call(gpu):
    def slope(x, exponent):
        return gpu.submit(Backward(messages.Pow(x, exponent), gpu.ones(2))).input

    x = await floats(gpu, [1, 2])
    for function in (slope, gpu.pipeline(slope)):
        assert await listed(function(x, 2), function(x, 3)) == [[2, 4], [3, 12]]


@pytest.mark.parametrize("name", ["cat", "clamp", "dropout", "batch_norm", "topk", "linear"])
async def test_each_form_of_request_is_carried(gpu, name):
    await autograd.check(gpu, chosen(name)[-1])


async def test_one_result_of_several_may_have_the_only_gradient(gpu):
    query, key = await floats(gpu, [[0]]), await floats(gpu, [[1], [3]])
    request = messages.ScaledDotProductAttention(query, key, key, return_lse=True)
    grads = gpu.submit(Backward(request, (None, gpu.ones(1))))
    assert await listed(*grads) == [[[2]], [[0], [0]], [[0], [0]]]


async def test_what_lies_past_the_last_key_has_no_effect(gpu):
    query, key = await floats(gpu, [[[1]]]), await floats(gpu, [[[1], [np.nan]]])
    lengths = await gpu.upload([1])
    request = messages.ScaledDotProductAttention(query, key, key, kv_lengths=lengths)
    grads = gpu.submit(Backward(request, query))
    assert await listed(*(x.flatten() for x in grads)) == [[0], [0, 0], [1, 0]]


async def test_a_bad_index_raises(gpu):
    request = messages.Embedding(await gpu.upload([3]), gpu.ones(3, 2))
    with pytest.raises(IndexOutOfRangeError, match="index 3"):
        await gpu.ask(Backward(request, gpu.ones(1, 2)))


async def test_a_bad_request_raises_with_its_cause(gpu):
    x, index = gpu.ones(2), gpu.arange(2)
    causes = {
        r"grad is float32 \(1,\), but must be float32 \(2,\)": Backward(messages.Exp(x), x[:1]),
        "grad is float64": Backward(messages.Exp(x), x.to("float64")),
        "each of its 2 results": Backward(messages.Sort(x), x),
        "at least one tensor": Backward(messages.Exp(x), None),
        "do not broadcast": Backward(messages.Add(x, gpu.ones(3)), x),
        r"wrt names \['other'\]": Backward(messages.Mul(x, 2), x, wrt="other"),
        "no gradient for its index": Backward(messages.Gather(x, 0, index), x, wrt="index"),
        "no tensor of floats": Backward(messages.Exp(index), x),
        "needs the seed": Backward(messages.Dropout(x), x),
        "`lgamma` has no backward": Backward(messages.Lgamma(x), x),
    }
    for cause, request in causes.items():
        with pytest.raises(InvalidRequestError, match=cause):
            await gpu.ask(request)
    with pytest.raises(ValidationError, match="expected a message"):
        Backward(x, x)


async def test_a_users_op_does_not_inherit_a_rule(gpu):
    class Exp(messages.Exp):
        pass

    with pytest.raises(InvalidRequestError, match="`exp` has no backward"):
        gpu.submit(Backward(Exp(gpu.ones(2)), gpu.ones(2)))
