"""Rows of the scan family."""

import torch

from tests.ops.inputs import BOOL, FLOATS, INF, INTEGERS, NAN, NUMBERS, Input, given, small, spread
from tests.ops.rows import Op, call
from tests.ops.samples.reduce import late_nans, logarithm_error, near_one

ODD = given([[1, NAN, 2, NAN], [-INF, -INF, 1, -INF], [1, INF, 2, INF], [2, 2, 1, 2]])


def reversible(name):
    function = getattr(torch, name)

    def reference(x, dim, reverse=False, **options):
        if not reverse:
            return function(x, dim, **options)
        results = function(x.flip(dim), dim, **options)
        if isinstance(results, tuple):
            return results[0].flip(dim), x.shape[dim] - 1 - results[1].flip(dim)
        return results.flip(dim)

    return reference


def walks(fill, dtype="float32"):
    """Part of a warp, a block, and tiles that look back; columns, whole and in chunks."""
    for shape, dim in [((9, 24), 1), ((3, 3000), 1), ((2, 9001), 1), ((9, 24), 0), ((999, 9), 0)]:
        yield call(Input(shape, dtype, fill), dim)
    for shape, dim in [((2, 20_000), 1), ((2, 100, 16), 1)]:
        yield call(Input(shape, dtype, fill), dim, reverse=True)
    yield from (call(Input(shape), 0) for shape in [(), (0, 3), (3, 0)])
    yield from (call(ODD, dim) for dim in (0, 1))
    yield call(Input((3, 4)), 2).refused("dim 2")


def sums():
    """Sums of small whole numbers are exact in any order."""
    yield from walks(small)
    yield call(Input((600_001,), fill=small), 0)  # More tiles than one look back reaches.
    yield from (call(Input((5, width), "bfloat16", small), -1) for width in (1, 7, 256, 8192))
    for layout in ("offset", "transposed", "flipped", "broadcast"):
        yield from (call(Input((40, 136), fill=small, layout=layout), dim) for dim in (0, 1))
    yield call(Input((4097, 3), fill=small), 0, reverse=True)
    yield call(Input((2, 3, 9000), "complex128", small), 2)
    yield call(Input((19, 112), "int32"), 1, dtype="int8")
    yield call(Input((19, 111), "int32", small), 1, dtype="float32")
    yield call(Input((3,), "float8_e5m2"), 0).raises("float8_e5m2")


def of_rows(fill):
    return lambda dtype: [call(Input((19, 111), dtype, fill), 1)]


def product_error(eps, expected, x, dim, **options):
    return eps.computed * (x.shape[dim] if x.ndim else 1) * expected.abs()


def scan(name, dtypes, fill, extra, error=None):
    return Op(name, reversible(name), dtypes, of_rows(fill), extra, error)


def peaks(name):
    extra = [*walks(late_nans, "bfloat16"), call(Input((3,), "int32"), 0).raises("int32")]
    return scan(name, FLOATS, small, extra)


OPS = [
    scan("cumsum", NUMBERS + BOOL, small, sums()),
    scan("cumprod", FLOATS + INTEGERS, near_one, walks(near_one), product_error),
    scan("logcumsumexp", FLOATS, spread(0, 3), walks(spread(0, 30)), logarithm_error),
    *map(peaks, ("cummax", "cummin")),
]
