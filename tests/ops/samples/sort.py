"""Rows of the ops that sort and search."""

import numpy as np
import torch

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import (
    FLOAT8,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    REALS,
    VIEWS,
    Input,
    given,
    small,
    varied,
)
from tests.ops.rows import Op, call

SPECIAL = [1, NAN, -INF, 0.0, -0.0, INF, -NAN, 0.0, -1, NAN, INF]
ROWS = Input((5, 24), fill=small)


def sort(x, dim=-1, descending=False, *, stable=False):
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def argsort(*args, **kwargs):
    return sort(*args, **kwargs).indices


def topk(x, k, dim=-1, largest=True, sorted=True):
    """PyTorch's values, with the indices of a stable sort, since it leaves ties open."""
    values, indices = torch.topk(x, k, dim, largest)
    return values, argsort(x, dim, largest).narrow(dim, 0, k) if x.ndim else indices


def sort_basic(dtype):
    yield call(Input((5, 24), dtype), descending=dtype[-1] in "26")


def sorts():
    yield from (call(given(SPECIAL * 2), descending=way) for way in (False, True))
    yield from (call(Input((5, 24), fill=small, layout=layout)) for layout in VIEWS)
    yield from (call(Input((2, 24, 3), fill=small), 1, way, stable=True) for way in (False, True))
    yield from (call(Input(shape)) for shape in [(), (0,), (3, 0), (0, 3), (3, 1), (9, 7)])
    yield from (call(Input((2, width))) for width in (111, 4097, 20_011))
    yield call(Input((2, 20_011), "bfloat16"), descending=True)
    yield call(ROWS, 2).refused("dim 2")
    yield call(Input((3,), "complex64")).refused("input is complex64")


def argsorts():
    yield from (call(given([1, NAN, -0.0, -2, 0, -NAN, -0.0] * 3, dtype)) for dtype in FLOAT8)
    yield from (call(Input((24, 3), fill=small), 0, True), call(Input(())))
    yield call(Input((20_011,), "int8"))
    yield call(ROWS, -3).refused("dim -3")


def topk_basic(dtype):
    yield call(Input((5, 24), dtype), 3, largest=dtype[-1] in "26")


def topks():
    yield from (call(given(SPECIAL * 30), 8, largest=way) for way in (False, True))
    yield from (call(Input((5, 400), fill=small, layout=layout), 5) for layout in VIEWS)
    yield from (call(ROWS, k, sorted=False) for k in (0, 1, 24))
    yield from (call(Input(()), 1), call(Input((0, 3)), 2), call(Input((24, 3)), 2, 0))
    yield from (call(Input((2, 20_011), fill=fill), 50) for fill in (varied, small))
    yield call(Input((2, 20_011)), 10_000, largest=False)
    yield from (call(ROWS, k).refused(f"k={k} is outside") for k in (-1, 25))


def rising(rng, shape, dtype):
    return np.sort(small(rng, shape, dtype))


def search_basic(dtype):
    yield call(Input((19,), dtype, rising), Input((3, 8), dtype, small), right=dtype[-1] in "26")


def searches():
    line, lines, sought = Input((19,), fill=rising), Input((5, 19), fill=rising), ROWS
    yield from (call(Input((5, 19), fill=rising, layout=layout), sought) for layout in VIEWS[:3])
    yield from (call(lines, Input((5, 24), fill=small, layout=layout)) for layout in VIEWS[:3])
    yield from (call(line, value) for value in (2, 2.5, Input(()), Input((0, 3))))
    yield from (call(Input((width,), fill=rising), sought) for width in (0, 1, 4097))
    for side in ("left", "right"):
        yield call(given([-INF, -0.0, 0.0, 1, INF]), given(SPECIAL), side=side)
    yield call(Input((19,), "int32", rising), Input((24,)), out_int32=True)
    yield call(given([1, 2, 3], "bfloat16"), 2.001).unwidened()
    unsorted = given([[3, -1, 2], [0, 5, 4]])
    yield call(unsorted, Input((2, 8), fill=small), sorter=given([[1, 2, 0], [0, 2, 1]], "int64"))
    for index in (3, -1):
        sample = call(given([3, 1, 2]), sought, sorter=given([1, 2, index], "int64"))
        yield sample.refused(f"sorter index {index} is outside", IndexOutOfRangeError)
    yield call(line, sought, sorter=Input((3,), "int64")).refused("sorter has shape")
    yield call(line, sought, side="left", right=True).refused("contradicts")
    yield from (call(lines, value).refused("last dimension") for value in (2, Input((4, 3))))
    yield call(Input(()), sought).refused("must have a dimension")


def histogram_basic(dtype):
    yield call(Input((3, 1111), dtype)).unwidened()
    yield call(given(np.arange(-300, 700) / 100, dtype), 70, -2.1, 4.9).unwidened()


def histograms():
    yield from (call(Input((5, 24), fill=small, layout=layout), 4, -4, 4) for layout in VIEWS)
    yield from (call(x, 5) for x in (Input((0, 3)), given(2), given([1e30, 1e30])))
    yield call(given(SPECIAL), 4, -1, 1)
    yield call(Input((9000,)), 70_000, -1, 1).unwidened()
    yield from (call(given([1, value])).refused("not finite") for value in (NAN, INF))
    yield call(ROWS, 4, 0, INF).refused("not finite")
    yield call(ROWS, 4, 2, 1).refused("above max")
    yield call(ROWS, 0).refused("bins=0")


OPS = [
    Op("sort", sort, FLOATS + INTEGERS, sort_basic, sorts()),
    Op("argsort", argsort, FLOATS + INTEGERS + FLOAT8, sort_basic, argsorts()),
    Op("topk", topk, FLOATS + INTEGERS, topk_basic, topks()),
    Op("searchsorted", torch.searchsorted, FLOATS + INTEGERS, search_basic, searches()),
    Op("histc", torch.histc, REALS, histogram_basic, histograms()),
]
