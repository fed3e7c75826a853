"""Every op gives, inside a pipeline, what it gives alone, unless the data decides its shape."""

import numpy as np
import pytest

from baracuda_actor import InvalidRequestError, ops
from baracuda_protocol.layout import Layout
from tests.ops import oracle
from tests.ops.table import OPS, run, views_of


def chosen(op):
    """The first sample and one from the middle, of those that are good and small."""
    good = [
        sample
        for sample in op.samples()
        if not sample.error and all(np.prod(one.shape) < 50_000 for one in sample.inputs())
    ]
    return [good[0], good[len(good) // 2]]


def as_list(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
async def test_an_op_in_a_pipeline_equals_the_op_alone(gpu, op):
    for sample in chosen(op):
        if op.is_awaited(sample):
            with pytest.raises(InvalidRequestError, match=f"{op.name}: .* depends on the data"):
                await check(gpu, sample)
        else:
            await check(gpu, sample)


async def check(gpu, sample):
    def function(*tensors):
        args, kwargs = sample.bind(tensors)
        return (getattr(ops, sample.op, None) or getattr(gpu, sample.op))(*args, **kwargs)

    async def inputs():
        return views_of(sample, [await gpu.upload(array) for array in alone.arrays])

    alone = await run(gpu, sample)
    weights = await inputs()
    for result in (
        gpu.pipeline(function)(*await inputs()),
        gpu.pipeline(lambda: function(*weights))(),
    ):
        assert type(result) is type(alone.result)
        for ours, theirs in zip(as_list(result), alone.results, strict=True):
            assert ours.layout == Layout.dense(theirs.shape, theirs.dtype)
            if (op := OPS[sample.op]).has_atomics:
                arrays = views_of(sample, alone.arrays)
                oracle.assert_matches(op, sample, arrays, [await ours.numpy()])
            elif sample.op != "empty":
                ours, theirs = [(await x.numpy()).astype(np.complex128) for x in (ours, theirs)]
                np.testing.assert_array_equal(ours, theirs, err_msg=str(sample))
