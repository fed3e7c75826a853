"""Rows of the index family."""

from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, INF, NAN, VIEWS, WIDTHS, Input, below, given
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


OPS = [Op("embedding", functional.embedding, FLOATS, basic, [*lookups(), *mistakes()])]
