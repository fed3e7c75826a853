"""What is peculiar to the ops that give an awaitable of their result."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops
from baracuda_protocol import Nonzero
from baracuda_protocol.counting import FillBins
from baracuda_protocol.selection import MarkedIndices, marking

pytestmark = pytest.mark.asyncio(loop_scope="session")

VALUES = np.array([0, 2, 2, 0, 1])
RESULTS = {
    "nonzero": [[1], [2], [4]],
    "unique_consecutive": [0, 2, 0, 1],
    "bincount": [2, 1, 2],
    "one_hot": np.eye(3)[VALUES],
}


@pytest.mark.parametrize("name", RESULTS)
async def test_a_write_before_the_await_does_not_change_the_result(gpu, name):
    x = await gpu.upload(VALUES)
    pending = getattr(ops, name)(x)
    x += 5
    assert_array_equal(await (await pending).numpy(), RESULTS[name])


async def test_every_awaiter_gets_the_same_ready_tensor(gpu):
    pending = ops.nonzero(await gpu.upload(VALUES))
    assert "no shape until it is awaited" in repr(pending)
    first, second = await asyncio.gather(pending, pending)
    assert first is second is await pending
    assert first.done()


async def test_using_the_result_too_early_says_to_await_it(gpu):
    pending = ops.nonzero(await gpu.upload(VALUES), as_tuple=True)
    with pytest.raises(AttributeError, match="await it first"):
        pending.numpy()
    with pytest.raises(TypeError, match="await it first"):
        (_,) = pending
    await pending


async def test_ask_gives_the_result_and_send_an_awaitable(gpu):
    request = Nonzero(await gpu.upload(VALUES))
    for result in (await gpu.blas.ask(request), await (await gpu.send(request))):
        assert_array_equal(await result.numpy(), RESULTS["nonzero"])


async def test_several_results_have_names(gpu):
    runs = await ops.unique_consecutive(await gpu.upload(VALUES), True, True)
    assert_array_equal(await runs.output.numpy(), [0, 2, 0, 1])
    assert_array_equal(await runs.inverse_indices.numpy(), [0, 1, 1, 2, 3])
    assert_array_equal(await runs.counts.numpy(), [1, 2, 1, 1])


async def test_the_error_of_an_input_is_raised_by_each_await(gpu):
    pending = ops.nonzero(ops.one_hot(await gpu.upload(VALUES), 2))
    for _ in range(2):
        with pytest.raises(IndexOutOfRangeError, match="class 2 is outside"):
            await pending


async def test_a_forgotten_await_is_named(gpu):
    x = await gpu.upload(VALUES)
    pending = ops.bincount(x)
    with pytest.raises(AttributeError, match="no 'numpy' yet; await it"):
        pending.numpy()
    assert (await pending).shape == (3,)


async def test_a_pipeline_refuses_it_even_of_a_weight(gpu):
    x = await gpu.upload(VALUES)
    with pytest.raises(InvalidRequestError, match="await it outside the pipeline"):
        gpu.pipeline(lambda: ops.nonzero(x))()


async def test_a_second_step_keeps_within_its_result_whatever_it_is_given(gpu):
    marks, offsets = (gpu.zeros(one.shape, dtype=one.dtype) for one in marking(5))
    marks[...] = 255
    indices = gpu.submit(MarkedIndices(marks, offsets, (5,), 2, False))
    assert_array_equal(await indices.numpy(), [[0], [1]])
    bins = gpu.submit(FillBins(await gpu.upload([1, -1, 2, 1], "int32"), 2))
    assert_array_equal(await bins.numpy(), [0, 2])
