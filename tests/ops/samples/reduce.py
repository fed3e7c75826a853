"""Rows of the reduce family."""

import torch

from tests.ops.inputs import (
    BOOL,
    COMPLEX,
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    VIEWS,
    WIDTHS,
    Input,
    given,
    small,
)
from tests.ops.rows import Op, call


def basic(dtype):
    yield call(Input((19, 111), dtype), 1)
    yield call(Input((19, 111), dtype), 0)


def shared():
    for dim in (None, 0, 1, -1, (0, 1), (1, 2), (2, 0), (0, 1, 2), ()):
        yield call(Input((5, 19, 33)), dim)
    yield call(Input((5, 19, 33)), (0, -1), keepdim=True)
    yield call(Input((5, 19, 33)), None, True)
    yield call(Input((3, 300_000)), 1)
    yield call(Input((300_000, 3)), 0)
    yield call(Input((300_000, 3)), 1)
    yield call(Input(()))
    yield call(Input(()), 0, True)
    yield from (call(Input((3, 0, 2)), dim) for dim in (None, 0, 1))
    yield call(given([[1, NAN, 2], [INF, 1, 2], [INF, -INF, 0], [-INF, -INF, 1]]), 1)
    yield call(given([[60_000] * 4 + [-60_000] * 3], "float16"), 1)  # Only a half would overflow.
    yield call(given([1] * 4096, "bfloat16"))
    yield call(Input((19, 111), "float16"), 1, dtype="float32")
    yield call(Input((19, 111), "int32", small), 0, dtype="float64")
    yield call(Input((3, 4)), 2).refused("dim 2")
    yield call(Input((3, 4)), (1, -1)).refused("twice")
    yield call(Input((3, 4), "float8_e5m2")).raises("float8_e5m2")


def sums():
    for dtype in ("float32", "bfloat16"):
        for width in (*WIDTHS, 32, 1024):
            yield from (call(Input((9, width), dtype), dim) for dim in (0, 1))
    for layout in (*VIEWS, "broadcast_last"):
        yield from (call(Input((40, 136), layout=layout), dim) for dim in (0, 1, None))
    # In whole numbers, a long sum that misses one element cannot pass for rounding.
    for dtype in ("float16", "int32", "complex64"):
        yield call(Input((3, 300_001), dtype, small), 1)
        yield call(Input((100_003, 5), dtype, small), 0)
    yield call(Input((2**21 + 5,), "int8"))
    yield call(Input((3, 300_000)), 0)
    yield call(Input((3, 20_000, 5)), 1)
    yield call(Input((70_000, 3, 2)), 1)
    yield call(Input((1100, 1030)), 0)
    yield call(Input((2, 3, 2, 3, 2, 3, 2, 3)), (0, 2, 4, 6))
    yield call(Input((3, 4, 5, 6), layout="batches_swapped"), (1, 3))
    yield call(Input((19, 111), "int32"), 1, dtype="int8")
    yield call(Input((19, 2), "bool"), 1, dtype="bool")
    yield call(given([0.9, 0.9, -2.5]), dtype="int32")
    yield call(given([2049, -2048]), dtype="float16").unwidened()


def means():
    yield from (call(Input((9, width)), 1) for width in WIDTHS)
    yield call(Input((40, 136), layout="transposed"), 1)
    yield call(given([60_000] * 111, "float16"))
    yield call(Input((3,), "int32")).refused("int32")
    yield call(Input((3,)), dtype="int32").refused("int32")


def reduction(name, dtypes, extra):
    reference = getattr(torch, name)

    def error(eps, expected, x, *args, dtype=None, **kwargs):
        """With terms of either sign, this covers adding them in any order."""
        return 4 * eps.computed * reference(x.abs().double(), *args, **kwargs)

    return Op(name, reference, dtypes, basic, [*shared(), *extra], error)


OPS = [reduction("sum", NUMBERS + BOOL, sums()), reduction("mean", FLOATS + COMPLEX, means())]
