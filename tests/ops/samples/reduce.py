"""Rows of the reduce family."""

import numpy as np
import torch
from torch.linalg import vector_norm

from tests.ops.inputs import (
    BOOL,
    COMPLEX,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    NUMBERS,
    VIEWS,
    WIDTHS,
    Input,
    given,
    small,
    spread,
)
from tests.ops.rows import Op, call, roundings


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


ODD = given([[1, NAN, 2, NAN], [INF, 1, INF, 2], [INF, -INF, 0, 0], [-INF] * 4, [0, -0.0, 0, 0]])


def walks(fill=small, dtype="float32", **options):
    """Each way through the skeleton: along and across, in packs and singly, whole and split."""
    for shape, dim in [((40, 136), 1), ((40, 136), 0), ((2, 40_000), 1), ((9001, 3), 0)]:
        yield call(Input(shape, dtype, fill), dim=dim, **options)
    yield call(Input((5, 8, 33), dtype, fill, "transposed"), dim=None, **options)


def edges(*, needs_elements=False, **options):
    yield from (call(ODD, dim=dim, **options) for dim in (0, 1))
    yield call(Input(()), dim=0, keepdim=True, **options)
    yield call(Input((0, 3)), dim=1, **options)
    empty = call(Input((3, 0)), dim=1, **options)
    yield empty.refused("empty") if needs_elements else empty
    yield call(Input((3, 4)), dim=2, **options).refused("dim 2")


def near_one(rng, shape, dtype):
    return 1 + rng.standard_normal(shape) / 1000 if dtype in FLOATS else rng.choice([1, 3], shape)


def rare(rng, shape, dtype):
    return rng.random(shape) < 1 / max(shape)


def usual(rng, shape, dtype):
    return ~rare(rng, shape, dtype)


def late_nans(rng, shape, dtype):
    return np.where(rare(rng, shape, dtype), NAN, small(rng, shape, dtype))


def product(x, dim=None, keepdim=False, **options):
    return x.prod(**options) if dim is None else x.prod(dim, keepdim, **options)


def product_error(eps, expected, x, **options):
    return eps.computed * x.numel() / max(expected.numel(), 1) * expected.abs()


def peak(name):
    """Small values tie often, and the first must win."""
    extra = [*walks(), *walks(late_nans, "bfloat16"), *edges(needs_elements=True)]
    extra += [call(given([[-128] * 16, [127] * 16], "int8"), dim=1)]
    return Op(name, getattr(torch, name), FLOATS + INTEGERS, of_rows, extra)


def deviation(name):
    reference = getattr(torch, name)
    extra = [*walks(spread(0, 1), "bfloat16"), *walks(spread(1e4, 1)), *edges(correction=0)]
    extra += [call(Input((3, 4)), (0, 1), correction=c) for c in (0.5, 12, 20)]
    extra += [call(Input((3, 1001), fill=spread(mean, 0)), 1) for mean in (0.1, 1e30)]
    extra += [call(Input((3,), "int32")).refused("int32")]

    def error(eps, expected, x, *args, **kwargs):
        """A mean is off by roundings of the values' size. A raw second moment loses far more."""
        size = x.abs().nan_to_num(0, 0).max() if x.numel() else 0
        return 8 * eps.computed * (expected + size * (expected.sqrt() if name == "var" else 1))

    return Op(name, reference, FLOATS + COMPLEX, of_rows, extra, error)


def of_rows(dtype):
    yield call(Input((19, 111), dtype), dim=1)


def logsumexps():
    yield from [*walks(spread(0, 30), "bfloat16"), *edges()]
    yield from (call(Input((3, 111), fill=spread(mean, 1)), 1) for mean in (-1e4, 1e4))


def logsumexp(x, dim, keepdim=False):
    return torch.logsumexp(x, tuple(range(x.ndim)) if dim is None else dim, keepdim)


def logarithm_error(eps, expected, *args, **kwargs):
    return eps.computed * (16 + 2 * expected.abs())


def norms():
    yield from [*walks(spread(0, 1e3), "float16"), *edges()]
    for order in (1, INF):
        yield from [*edges(ord=order, needs_elements=order == INF)]
        yield call(Input((19, 112), "complex64"), order, 0)
    yield call(Input((19, 111), "float16"), dtype="float32")
    yield call(Input((3,)), 3).raises("ord=3")
    yield call(Input((3,), "complex64"), dtype="float32").refused("cannot be read")


def truth(name, fill):
    extra = [*walks(fill, "bool"), *edges(), call(Input((3, 4), fill=small), ())]

    def sparse(dtype):
        yield call(Input((19, 111), dtype, fill), 1)

    return Op(name, getattr(torch, name), TRUTHS, sparse, extra, needs_stand_ins=False)


TRUTHS = FLOATS + INTEGERS + BOOL


def counts():
    yield from [*walks(), call(ODD, 1), call(Input((3, 0)), 1), call(Input(()))]
    yield call(Input((3, 4)), 2).refused("dim 2")


def count_basic(dtype):
    yield call(Input((19, 111), dtype, small), 1)


def reduce_to(x, shape, op="sum"):
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    fold = {"sum": torch.sum, "prod": torch.prod, "max": torch.amax, "min": torch.amin}[op]
    for dim in (d for d, size in enumerate(padded) if size == 1):
        x = fold(x, dim, keepdim=True)
    return x.reshape(shape)


def undoing_basic(dtype):
    yield call(Input((3, 5, 7), dtype, small), (5, 1))


def undoings():
    yield from (call(Input((3, 2, 8), fill=small), (2, 1), op) for op in ("max", "min"))
    yield call(Input((3, 2, 8), fill=small), (2, 8), "prod")
    yield from (call(Input((3, 4), fill=small), shape) for shape in [(), (3, 4), (1, 1)])
    yield call(Input((0, 4)), (1, 4))
    yield call(Input((0, 4)), (4,), "max").refused("empty")
    yield call(Input((3, 4)), (2,)).refused("broadcast")


def trace_basic(dtype):
    yield call(Input((19, 33), dtype, small))


def traces():
    yield from [call(Input((7, 5), fill=small, layout="transposed")), call(Input((0, 3)))]
    yield call(Input((2, 2, 2))).refused("matrix")


def product_basic(dtype):
    yield call(Input((19, 111), dtype, near_one), dim=1)


PRODUCTS = [*walks(near_one), *edges()]
OPS = [
    reduction("sum", NUMBERS + BOOL, sums()),
    reduction("mean", FLOATS + COMPLEX, means()),
    Op("prod", product, FLOATS + INTEGERS, product_basic, PRODUCTS, product_error),
    *map(peak, ("amax", "amin", "argmax", "argmin")),
    *map(deviation, ("var", "std")),
    Op("logsumexp", logsumexp, FLOATS, of_rows, logsumexps(), logarithm_error),
    Op("vector_norm", vector_norm, FLOATS + COMPLEX, of_rows, norms(), roundings(8)),
    truth("all", usual),
    truth("any", rare),
    Op("count_nonzero", torch.count_nonzero, TRUTHS, count_basic, counts()),
    Op("reduce_to", reduce_to, FLOATS, undoing_basic, undoings()),
    Op(
        "trace",
        lambda x: x.trace() if x.itemsize > 2 else x.diagonal().sum(),
        FLOATS + COMPLEX,
        trace_basic,
        traces(),
    ),
]
