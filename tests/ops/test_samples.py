"""The generic tests, which every row of the table goes through."""

import pytest
import torch

from baracuda_protocol.layout import Layout
from tests.ops import oracle
from tests.ops.table import arrays_of, every_sample, run, views_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


def samples(wanted):
    rows = [pytest.param(*row, id=str(row[1])) for row in every_sample() if wanted(*row)]
    return pytest.mark.parametrize(("op", "sample"), rows)


@samples(lambda op, sample: not sample.error)
async def test_matches_pytorch(gpu, op, sample):
    ran = await run(gpu, sample)
    results = [await result.numpy() for result in ran.results]
    oracle.assert_matches(op, sample, views_of(sample, ran.arrays), results)
    for place, result in zip(op.writes, results, strict=False):
        # The result is a view of that storage, whose other elements must stay as they were.
        views_of(sample, ran.arrays)[place][...] = result
    for storage, array in zip(ran.storages, ran.arrays, strict=True):
        assert (await storage.numpy()).tobytes() == array.tobytes(), "an input was changed"
    if op.may_alias:
        assert_views_as_in_pytorch(op, sample, ran)
    elif not op.writes:
        assert_new_and_row_major(ran.results, ran.storages)


def assert_new_and_row_major(results, storages):
    for result in results:
        assert result.layout == Layout.dense(result.shape, result.dtype)
        assert not any(result.handle.shares_storage(storage.handle) for storage in storages)


def assert_views_as_in_pytorch(op, sample, ran):
    (source,) = views_of(sample, ran.storages)
    is_cast = sample.kwargs.get("dtype", source.dtype.name) != source.dtype.name
    if is_cast:
        assert_new_and_row_major(ran.results, ran.storages)
    elif source.layout.size and min(source.strides, default=0) >= 0:  # PyTorch has no others.
        dtype = oracle.native(ran.arrays[0]).dtype
        twin = torch.empty_strided(source.shape, source.strides, dtype=dtype)
        for ours, theirs in zip(ran.results, oracle.ask_torch(op, sample, [twin]), strict=True):
            is_view = theirs.untyped_storage().data_ptr() == twin.data_ptr()
            assert ours.handle.shares_storage(source.handle) == is_view
            assert steps(ours.shape, ours.strides) == steps(theirs.shape, theirs.stride())


def steps(shape, strides):
    """The strides that are ever used."""
    return [stride for size, stride in zip(shape, strides, strict=True) if size > 1 and all(shape)]


@samples(lambda op, sample: sample.error)
async def test_bad_request_raises_with_its_cause(gpu, op, sample):
    with pytest.raises(sample.error, match=sample.cause):
        await (await run(gpu, sample)).results[0]
    if sample.torch_refuses:
        tensors = [oracle.native(view) for view in views_of(sample, arrays_of(sample))]
        with pytest.raises((RuntimeError, IndexError, ValueError, TypeError, AttributeError)):
            oracle.ask_torch(op, sample, tensors)
