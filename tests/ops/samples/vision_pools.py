"""Rows of adaptive and fractional pooling."""

import numpy as np
from torch.nn import functional

from tests.ops.inputs import FLOATS, INF, NAN, Input, given, small
from tests.ops.rows import Op, call
from tests.ops.samples.random import singles

SHAPES = {1: (2, 5, 11), 2: (2, 5, 6, 9), 3: (1, 5, 5, 6, 7)}
SIZES = {1: 4, 2: (4, 5), 3: (2, 4, 3)}
WIDE = Input((3, 21, 75), fill=small)
"""The threads of a warp share each of its windows."""


def spoilt(rng, shape, dtype):
    """Ties, windows with several NaNs, and a plane of -inf."""
    x = rng.choice([NAN, INF, 0, 1], shape, p=[0.01, 0.01, 0.49, 0.49])
    x[0] = -INF
    return x


def adaptive_basic(rank):
    return lambda dtype: [call(Input(SHAPES[rank], dtype), SIZES[rank])]


def averages(rank):
    yield call(Input(SHAPES[rank][1:], layout="flipped"), 1)
    yield call(Input(SHAPES[rank][-rank:]), 2).refused("must have channels")
    if rank == 2:
        yield call(Input(SHAPES[2], layout="batches_swapped"), (None, 20))
        yield call(WIDE, (2, 2))
        yield call(WIDE, 1)
        yield call(Input((0, 5, 6, 9)), 2)
        yield call(Input((2, 5, 0, 9)), 2).refused("not empty")
        yield call(Input(SHAPES[2]), (2, -1)).refused("negative")
        yield call(Input(SHAPES[2]), (2, 2, 2)).refused("output_size=")
        yield call(Input(SHAPES[2], "int32"), 2).refused("input is int32")


def peaks(rank):
    yield call(Input(SHAPES[rank], fill=small, layout="transposed"), SIZES[rank], True)
    yield call(Input(SHAPES[rank][-rank:]), 2).refused("must have channels")
    if rank == 1:  # The product of the two sizes needs 64 bits.
        yield call(Input((1, 46_349)), 46_351, True)
    if rank == 2:
        yield call(Input((2, 6, 9), fill=small), (13, None), return_indices=True)
        yield call(WIDE, (2, 1), True)
        yield call(Input(WIDE.shape, fill=spoilt), (3, 2), True)
        yield call(Input(SHAPES[2], fill=spoilt), 2, True)
        yield call(Input((0, 5, 6, 9)), 2, True)


def adaptive(kind, rank):
    name = f"adaptive_{kind}_pool{rank}d"
    pool = getattr(functional, name)

    def error(precision, expected, x, output_size):
        return 8 * precision.computed * pool(x.abs(), output_size)

    extra = averages(rank) if kind == "avg" else peaks(rank)
    return Op(name, pool, FLOATS, adaptive_basic(rank), extra, error if kind == "avg" else None)


def eighths(rng, shape, dtype):
    """With these, no start of a window depends on the dtype that it is worked out in."""
    return (2 * rng.integers(0, 4, shape) + 1) / 8


def with_samples(x, rank, *args, layout="dense", **kwargs):
    samples = Input((1, *x.shape[:-rank], rank)[-3:], x.dtype, eighths, layout)
    return call(x, *args, **kwargs, _random_samples=samples)


def fractional_basic(rank):
    return lambda dtype: [with_samples(Input(SHAPES[rank], dtype), rank, 2, SIZES[rank])]


def fractions_2d():
    x = Input(SHAPES[2], fill=small)
    yield call(x, (3, 2), (4, 5), return_indices=True, seed=3, draw=1)
    yield with_samples(Input((3, 6, 9), fill=spoilt, layout="stepped"), 2, 3, (1, 6), None, True)
    yield with_samples(WIDE, 2, (9, 40), None, (0.2, 0.07), True, layout="transposed")
    yield call(Input((0, 5, 6, 9)), 2, 3, seed=1)
    yield call(x, 2).refused("an output_size or an output_ratio")
    yield call(x, 3, 5).refused("5 windows of 3 do not fit in 6")
    yield call(x, 0, 2).raises("must be positive")
    yield call(x, 2, None, NAN).refused("output_ratio=nan")
    yield call(x, 2, 2, _random_samples=Input((2, 5, 3))).refused("_random_samples has shape")
    yield call(x, 2, 2, _random_samples=Input((2, 5, 2), "float64")).refused("cast one of them")
    for sample in (-0.5, 1e30, NAN):
        samples = given(np.full((2, 5, 2), sample))
        yield call(x, 2, 3, _random_samples=samples).raises("not between 0 and 1")


def fractions_3d():
    yield call(Input(SHAPES[3][1:], fill=small), (2, 1, 3), None, 0.5, True, seed=2)
    yield call(Input(SHAPES[3]), 2, 4).refused("4 windows of 2 do not fit in 5")


def fractional(rank, extra):
    name = f"fractional_max_pool{rank}d"

    def reference(x, *args, seed=None, draw=0, **kwargs):
        if seed is not None:
            shape = (1, *x.shape[:-rank], rank)[-3:]
            kwargs["_random_samples"] = singles(shape, seed, draw).to(x.dtype)
        return getattr(functional, name)(x, *args, **kwargs)

    return Op(name, reference, FLOATS, fractional_basic(rank), extra)


OPS = [
    *(adaptive(kind, rank) for kind in ("avg", "max") for rank in SHAPES),
    fractional(2, fractions_2d()),
    fractional(3, fractions_3d()),
]
