"""The row of `sparsemax`."""

import torch

from tests.ops.inputs import FLOATS, NAN, VIEWS, Input, given, not_finite, small, spread
from tests.ops.rows import Op, call


def sparsemax(x, dim=-1):
    """By sorting, and finding the last value that stays positive."""
    if not x.numel():
        return x
    rows = x - x.amax(dim, keepdim=True)
    ordered = rows.sort(dim, descending=True).values
    sums, counts = ordered.cumsum(dim) - 1, torch.ones_like(x).cumsum(dim)
    kept = (ordered * counts > sums).sum(dim, keepdim=True).clamp(min=1)
    threshold = sums.gather(dim, kept - 1) / kept
    return (rows - threshold).clamp(min=0).where(x.amax(dim, keepdim=True).isfinite(), NAN)


def ever_flatter(rng, shape, dtype):
    """From a row that keeps one value to one that keeps all, in different numbers of steps."""
    return rng.standard_normal(shape) * [[100], [1], [1e-2], [1e-4], [1e-7], [0]]


def basic(dtype):
    yield call(Input((19, 111), dtype, spread(0, 0.2)))


def extra():
    for width in (1, 7, 32, 384, 1500, 4097, 8192, 8193, 20_000):
        yield call(Input((6, width), fill=ever_flatter))
    yield from (call(Input((6, width), "bfloat16", ever_flatter)) for width in (2048, 20_000))
    for width in (7, 1500, 20_000):
        yield call(Input((6, width), fill=not_finite))
        yield call(Input((3, width), fill=spread(1e4, 0.1)))
    yield from (call(Input((9, 384), fill=small, layout=layout)) for layout in VIEWS[:3])
    yield from (call(Input((5, 19, 33)), dim) for dim in (0, 1))
    yield call(Input((8193, 2)), 0)
    yield from (call(Input(shape)) for shape in [(), (7,), (0, 7), (7, 0)])
    yield call(given([3e38, -3e38, 3e38]))
    yield call(Input((3, 4)), 2).refused("dim 2")
    yield call(Input((3, 4), "int32")).raises("int32")


def error(eps, expected, x, dim=-1):
    """The threshold lies as far below the peak as the largest result is above 0."""
    return 8 * eps.computed * expected.amax(dim, keepdim=True) if x.numel() else 0.0


OPS = [Op("sparsemax", sparsemax, FLOATS, basic, extra(), error)]
