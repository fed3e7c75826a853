"""Rows of the ops that reduce groups of rows."""

import numpy as np
from pydantic import ValidationError
from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, INF, NAN, VIEWS, Input, given, spread
from tests.ops.rows import Op, call
from tests.ops.samples.index import ROWS, TABLE, ids

MODES = ("sum", "mean", "max")
OFFSETS = given([0, 0, 7, 8, 30, 30], "int64")


def bag_basic(dtype):
    yield call(ids(30), Input((ROWS, 32), dtype), OFFSETS)


def bags():
    for mode in MODES:
        yield call(ids(30), TABLE, OFFSETS, mode=mode, padding_idx=-2)
        yield call(ids(2, 700, dtype="int32"), Input((ROWS, 7)), mode=mode, padding_idx=3)
    yield call(given([[3, 3], [3, 1]], "int64"), TABLE, mode="max", padding_idx=3)
    yield call(ids(30), TABLE, given([0, 9, 30], "int32", "stepped"), include_last_offset=True)
    yield call(ids(30), TABLE, OFFSETS, mode="sum", per_sample_weights=Input((30,)))
    scales = Input((3, 40), "bfloat16", layout="transposed")
    yield call(ids(3, 40), Input((ROWS, 32), "bfloat16"), mode="sum", per_sample_weights=scales)
    yield from (call(ids(4, 5), Input((ROWS, 32), layout=layout)) for layout in VIEWS)
    yield from (call(ids(4, 5, layout=layout), TABLE) for layout in VIEWS)
    yield call(ids(0), TABLE, given([0, 0], "int64"))
    yield call(ids(3), TABLE, ids(0))
    table = given([[NAN, 1], [INF, -INF], [2, 3]])
    yield call(given([[0, 1], [1, 2]], "int64"), table, mode="sum", padding_idx=0)


def bad_bags():
    for index in (ROWS, -1):
        sample = call(given([[0, index]], "int64"), TABLE)
        yield sample.refused(f"index {index} is outside the {ROWS} rows", IndexOutOfRangeError)
    for offsets in ([1, 2], [0, 31], [0, 5, 4], [0, -1]):
        sample = call(ids(30), TABLE, given(offsets, "int64"))
        yield sample.raises("offsets must start at 0", IndexOutOfRangeError)
    yield call(ids(30), TABLE).refused("a vector with offsets")
    yield call(ids(3, 10), TABLE, OFFSETS).refused("a matrix without")
    yield call(ids(30), TABLE, ids(1, 1)).refused("offsets must be a vector")
    yield call(ids(3), TABLE, ids(0), include_last_offset=True).refused("at least one offset")
    yield call(ids(3, 2), TABLE, per_sample_weights=Input((3, 2))).refused("needs mode='sum'")
    yield call(ids(3, 2), TABLE, mode="sum", per_sample_weights=Input((6,))).refused("has shape")
    yield call(ids(3, 2), TABLE, mode="min").refused("mode", ValidationError)
    yield call(ids(3, 2), TABLE, max_norm=1.0).raises("max_norm is not supported")


def embedding_bag(input, weight, offsets=None, **options):
    """PyTorch crashes on entries that have no bags at all."""
    has_no_bags = offsets is not None and not offsets.numel()
    return functional.embedding_bag(input[:0] if has_no_bags else input, weight, offsets, **options)


def bag_error(eps, expected, /, input, weight, *args, **kwargs):
    if "per_sample_weights" in kwargs:
        kwargs["per_sample_weights"] = kwargs["per_sample_weights"].abs()
    return 8 * eps.computed * embedding_bag(input, weight.abs(), *args, **kwargs)


def segment_reduce(input, segment_ids, num_segments, op, sorted=False):
    result = input.new_full((num_segments, *input.shape[1:]), op == "prod")
    index = segment_ids.long().reshape(-1, *[1] * (input.ndim - 1)).expand(input.shape)
    name = {"max": "amax", "min": "amin"}.get(op, op)
    return result.scatter_reduce(0, index, input, name, include_self=False)


def rising(rng, shape, dtype):
    """Some segments stay empty, the first and the last among them."""
    return np.sort(rng.choice([1, 2, 5, 6, 7], shape))


def segments(count, dtype="int64", layout="dense"):
    return Input((count,), dtype, rising, layout)


def segment_basic(dtype):
    yield call(Input((40, 32), dtype), ids(40), ROWS + 1, "mean")
    yield call(Input((40, 32), dtype), segments(40), 9, "sum", sorted=True)


def reductions():
    specials = given([[1, -INF], [NAN, -INF], [2, -INF], [INF, 0]])
    for is_sorted in (False, True):
        for op in ("sum", "mean", "max", "min", "prod"):
            yield call(Input((3000,), fill=spread(1, 0.01)), segments(3000), 9, op, is_sorted)
            yield call(specials, given([0, 0, 0, 2], "int64"), 3, op, is_sorted)
        for layout in VIEWS:
            rows = Input((40, 3, 4), layout=layout)
            yield call(rows, segments(40, "int32", "stepped"), 9, "sum", is_sorted)
        yield call(Input((0, 4)), ids(0), 3, "prod", is_sorted)
        for index in (3, -1):
            sample = call(Input((2,)), given([0, index], "int64"), 3, "sum", is_sorted)
            yield sample.refused(f"id {index} is outside the 3 segments", IndexOutOfRangeError)
    yield call(Input((40, 2), "float64"), ids(40), ROWS, "max")
    yield call(Input((3,)), given([0, 2, 1], "int64"), 3, "sum", True).raises("not sorted")
    yield call(Input((3,)), ids(3), 0, "sum").raises("no segments", IndexOutOfRangeError)
    yield call(Input((3,)), ids(4), ROWS, "sum").raises("one id for each row")
    yield call(Input((3,), "int32"), ids(3), ROWS, "sum").raises("input is int32")


def segment_error(eps, expected, /, input, segment_ids, num_segments, op, sorted=False):
    """Roundings add up as a random walk does."""
    roundings = 0 if op in ("max", "min") else 2 + len(input) ** 0.5
    return roundings * eps.computed * segment_reduce(input.abs(), segment_ids, num_segments, op)


OPS = [
    Op(
        "embedding_bag",
        embedding_bag,
        FLOATS,
        bag_basic,
        [*bags(), *bad_bags()],
        bag_error,
    ),
    Op(
        "segment_reduce",
        segment_reduce,
        FLOATS,
        segment_basic,
        reductions(),
        segment_error,
        has_atomics=True,
    ),
]
