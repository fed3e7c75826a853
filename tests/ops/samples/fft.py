"""Rows of the fft family. The inputs of `irfft` are random, and so not Hermitian."""

import math

import torch
from pydantic import ValidationError

from tests.ops.inputs import COMPLEX, REALS, VIEWS, Input
from tests.ops.rows import Op, call


def basic(dtype):
    yield call(Input((5, 64), dtype))
    yield call(Input((19, 3), dtype), n=21, dim=0, norm="ortho")


def transforms(dtype):
    yield from (call(Input((length,), dtype)) for length in (2, 7, 111, 1024, 4097, 10_007))
    yield from (call(Input((3, 16), dtype), n) for n in (1, 2, 9, 10, 16, 30, 31, 97))
    yield call(Input((3, 1), dtype), 1)
    yield call(Input((3, 1), dtype), 8)
    for dim in (0, 1, 2, -2):
        yield call(Input((6, 7, 8), dtype), dim=dim)
        yield call(Input((6, 7, 8), dtype), 5, dim)
    yield from (call(Input((3, 12), dtype), norm=n) for n in ("forward", "backward", "ortho"))
    yield from (call(Input((6, 16), dtype, layout=layout)) for layout in VIEWS)
    yield call(Input((6, 16), dtype, layout="transposed"), dim=0)
    yield call(Input((2, 3, 4, 16), dtype, layout="heads_inside"))
    yield call(Input((70_000, 4), dtype))
    yield call(Input((0, 8), dtype))
    yield call(Input((3, 0), dtype), 4)
    yield call(Input((3, 0), dtype)).refused("at least 1 point")
    yield call(Input((8,), dtype), 0).refused("at least 1 point")
    yield call(Input((8,), dtype), dim=1).refused("dim 1")
    yield call(Input((), dtype)).refused("no dimensions")
    yield call(Input((8,), dtype), norm="unit").refused("norm", ValidationError)
    yield call(Input((8,), "bfloat16")).refused("bfloat16")


def error(eps, expected, x, n=None, dim=-1, norm=None):
    """It grows with the number of passes, and is spread evenly over the outputs."""
    passes = math.log2(max(expected.shape[dim], 1))
    return 4 * (4 + passes) * eps.computed * expected.abs().square().mean().sqrt()


def transform(name, dtypes, *extra):
    def reference(x, *args, **kwargs):
        if x.ndim > 1 and len(x) == 0:  # MKL refuses an empty batch.
            return reference(x.new_zeros(1, *x.shape[1:]), *args, **kwargs)[:0]
        return getattr(torch.fft, name)(x, *args, **kwargs)

    usual = "complex64" if "complex64" in dtypes else "float32"
    return Op(name, reference, dtypes, basic, [*transforms(usual), *extra], error)


OPS = [
    transform("fft", REALS + COMPLEX),
    transform("ifft", REALS + COMPLEX),
    transform("rfft", REALS, call(Input((8,), "complex64")).refused("complex64")),
    transform("irfft", REALS + COMPLEX, call(Input((1,), "complex64")).refused("1 point")),
]
