"""Rows of the index family."""

import torch
from pydantic import ValidationError
from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import ALL, FLOATS, INF, NAN, NIBBLES, VIEWS, WIDTHS, Input, below, given
from tests.ops.rows import Op, call

ROWS = 19
TABLE = Input((ROWS, 32))


def ids(*shape, dtype="int64", layout="dense"):
    return Input(shape, dtype, below(ROWS), layout)


def basic(dtype):
    yield call(ids(3, 11), Input((ROWS, 384), dtype))
    yield call(ids(3, 11, dtype="int32"), Input((ROWS, 111), dtype))


def lookups():
    for dtype in ("float32", "float16"):
        yield from (call(ids(9), Input((ROWS, width), dtype)) for width in WIDTHS)
    for layout in VIEWS:
        yield call(ids(3, 11, layout=layout), TABLE)
        yield call(ids(3, 11), Input((ROWS, 32), layout=layout))
    yield from (call(ids(*shape), TABLE) for shape in [(), (0,), (2, 0, 3), (70_000,)])
    yield call(ids(3), Input((ROWS, 0)))
    yield call(ids(0), Input((0, 4)))
    yield call(given([1, 0, 1], "int64"), given([[NAN, 1], [INF, -INF]]))
    yield call(given([0, 2, ROWS - 1], "int64"), TABLE, padding_idx=2)
    yield call(ids(9), TABLE, -1)


def mistakes():
    for index, dtype in [(ROWS, "int64"), (-1, "int64"), (2**32, "int64"), (-(2**31), "int32")]:
        sample = call(given([0, index, 1], dtype), TABLE)
        yield sample.refused(f"index {index} is outside the {ROWS} rows", IndexOutOfRangeError)
    yield call(ids(3), Input((0, 4))).refused("no rows", IndexOutOfRangeError)
    yield call(Input((3,)), TABLE).refused("input is float32")
    yield call(ids(3), Input((ROWS,))).refused("matrix")
    yield call(ids(3), TABLE, padding_idx=ROWS).raises("padding_idx")
    for name, value in [("max_norm", 1.0), ("scale_grad_by_freq", True), ("sparse", True)]:
        yield call(ids(3), TABLE, **{name: value}).raises(f"{name} is not supported")


def selection_basic(dtype):
    yield call(Input((3, ROWS, 32), dtype), 1, ids(11))
    yield call(Input((7, ROWS), dtype), -1, ids(32, dtype="int32"))


def selections():
    for layout in VIEWS:
        yield from (call(Input((ROWS, 32), layout=layout), dim, ids(8)) for dim in (0, 1))
    yield from (call(TABLE, 0, ids(9, layout=how)) for how in ("offset", "flipped", "broadcast"))
    yield from (call(TABLE, 1, ids(*shape)) for shape in [(), (0,), (1,), (7000,)])
    yield call(Input((ROWS,)), 0, ids(8, layout="broadcast"))
    yield call(Input(()), 0, given([0], "int64"))
    yield call(Input((0, 4)), 0, ids(0))
    for index in (ROWS, -1, 2**32):
        cause = f"index {index} is outside a dimension of size {ROWS}"
        keys = given([0, index], "int64")
        yield call(TABLE, 0, keys).refused(cause, IndexOutOfRangeError)
        yield call(Input((3, ROWS)), 1, keys).refused(cause, IndexOutOfRangeError)
    yield call(Input((0, 4)), 0, ids(3)).refused("empty", IndexOutOfRangeError)
    yield call(Input(()), 0, given([0, 0], "int64")).refused("one index")
    yield call(TABLE, 0, ids(2, 3)).refused("vector")
    yield call(TABLE, 0, Input((3,))).refused("index is float32")
    yield call(TABLE, 2, ids(3)).refused("dim 2")


def gather_basic(dtype):
    yield call(Input((5, ROWS), dtype), 1, ids(5, 7))


def gathers():
    yield from (call(Input((ROWS, 32), layout=layout), 0, ids(9, 30)) for layout in VIEWS)
    yield from (call(TABLE, -1, ids(9, 40, layout=layout)) for layout in VIEWS)
    yield call(Input((3, ROWS, 32)), 1, ids(2, 5, 32, dtype="int32", layout="broadcast_last"))
    yield call(TABLE, 1, ids(ROWS, 300))
    yield call(Input(()), 0, given([0, 0], "int64"))
    yield call(Input((ROWS,)), 0, ids())
    yield call(TABLE, 0, ids(0))
    yield from (sample.refused(*why) for sample, *why in bad_indices(lambda x: [TABLE, 0, x]))
    yield call(TABLE, 0, ids(2, 2), sparse_grad=True).raises("sparse_grad is not supported")


def bad_indices(arguments):
    """Those that `gather` and the scatters refuse alike, for `TABLE` along dimension 0."""
    for index in (ROWS, -1, 2**32):
        cause = f"index {index} is outside a dimension of size {ROWS}"
        yield call(*arguments(given([[0, index]], "int64"))), cause, IndexOutOfRangeError
    yield call(*arguments(ids(2, 33))), "does not lie within input"
    yield call(*arguments(ids(2))), "does not lie within input"
    yield call(*arguments(Input((2, 2)))), "index is float32"


def write_slice(dest, src, start, dim=None):
    """PyTorch has no such op, so this spells it as an assignment."""
    corner = torch.zeros(dest.ndim, dtype=torch.int64)
    corner[slice(None) if dim is None else [dim]] = torch.as_tensor(start).long().flatten()
    result = dest.clone()
    result[tuple(map(slice, corner, corner + torch.tensor(src.shape)))] = src
    return result


def write_basic(dtype):
    dest = Input((3, ROWS, 32), dtype)
    yield call(dest, Input((2, 5, 7), dtype), (1, 14, 3))
    yield call(dest, Input((2, 5, 7), dtype), given([1, 14, 3], "int32"))
    yield call(dest, Input((3, 2, 32), dtype), given(17, "int64"), dim=1)


def writes():
    block, rows = Input((4, 8)), Input((2, 32))
    for layout in ("offset", "transposed", "stepped", "padded", "flipped", "upside_down"):
        yield call(Input((ROWS, 32), layout=layout), rows, 5, dim=0)
        yield call(Input((ROWS, 32), layout=layout), block, given([3, 1], "int64"))
    yield from (call(TABLE, Input((2, 32), layout=layout), 17, dim=0) for layout in VIEWS)
    yield from (call(TABLE, block, start, dim=-1) for start in (0, 24, given([[3]], "int32")))
    yield call(TABLE, block, given([15, 24], "int64", "flipped"))
    yield call(TABLE, TABLE, [0, 0])
    yield call(TABLE, Input((4, 8), "bfloat16"), given([1, 2], "int64"))
    yield call(Input((70_000,)), Input((69_000,)), given([999], "int64"))
    yield from (call(TABLE, Input((0, 32)), start, dim=0) for start in (ROWS, given(3, "int64")))


def bad_writes():
    block = Input((4, 8))
    for index in (16, -1, 2**32):
        cause = f"does not fit .* from start {index}"
        for start in ((index, 0), given([index, 0], "int64")):
            yield call(TABLE, block, start).raises(cause, IndexOutOfRangeError)
        for start in (index, given(index, "int64")):
            yield call(TABLE, block, start, dim=0).raises(cause, IndexOutOfRangeError)
    yield call(block, TABLE, (0, 0)).raises("does not fit", IndexOutOfRangeError)
    yield from (call(TABLE, block, start).raises("2 indices") for start in (0, (0,), ids(3)))
    yield from (call(TABLE, block, start, dim=0).raises("one index") for start in ((0, 0), ids(2)))
    yield call(TABLE, block, 0, dim=2).raises("dim 2")
    yield call(TABLE, Input((8,)), (0, 0)).raises("rank")
    yield call(TABLE, block, Input((2,))).raises("start is float32")
    yield call(TABLE, block, 0.5, dim=0).raises("integer", ValidationError)
    yield call(Input((ROWS, 32), layout="broadcast"), block, (0, 0)).raises("share memory")


OPS = [
    Op("embedding", functional.embedding, FLOATS, basic, [*lookups(), *mistakes()]),
    Op("index_select", torch.index_select, ALL, selection_basic, selections()),
    Op("gather", torch.gather, ALL, gather_basic, gathers()),
    Op(
        "write_slice",
        write_slice,
        ALL + NIBBLES,
        write_basic,
        [*writes(), *bad_writes()],
        writes=(0,),
    ),
]
