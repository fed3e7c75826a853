"""Rows of the fft family. The inputs of `irfft` are random, and so not Hermitian."""

import itertools
import math

import torch
from pydantic import ValidationError

from tests.ops.inputs import COMPLEX, REALS, VIEWS, Input
from tests.ops.rows import Op, call

NORMS = ("forward", "backward", "ortho")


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
    yield from (call(Input((3, 12), dtype), norm=n) for n in NORMS)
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


def columns():
    for points, norm in zip((256, 512, 1024, 2048, 4096), itertools.cycle(NORMS)):
        yield call(Input((points, 19), "complex64"), dim=0, norm=norm)
    yield call(Input((2, 3, 256, 4, 8), "complex64"), dim=2)
    yield call(Input((256, 16), "complex64"), 512, 0)
    yield from (call(Input((3, 1024, 33), "complex64", layout=layout), dim=1) for layout in VIEWS)


def rows(name):
    """The lengths that have a kernel of ours, and near misses that it must leave to the library."""
    dtype = "float32" if name == "rfft" else "complex64"
    size_of = {"rfft": lambda n: 2 * n, "irfft": lambda n: n + 1}.get(name, int)
    for points, norm in zip((256, 512, 1024, 2048, 4096), itertools.cycle(NORMS)):
        yield call(Input((11, size_of(points)), dtype), norm=norm)
    size = size_of(256)
    yield call(Input((size,), dtype))
    yield from (call(Input((3, size), dtype), n) for n in (256, 512, 513, 1024))
    yield call(Input((3, size + 1), dtype))
    for layout in VIEWS:
        yield call(Input((2, 3, size), dtype, layout=layout))
        yield call(Input((3, size), dtype, layout=layout))


def several_basic(dtype):
    yield call(Input((3, 12, 16), dtype))
    yield call(Input((5, 3, 7), dtype), (9, 4), (2, 0), "ortho")


def over_several(dtype):
    x = Input((5, 6, 7, 8), dtype)
    for dim in [(0,), (0, 1), (1, 2), (3, 1), (-1, -2), (1, 2, 3), (0, 1, 2, 3), (2, 0, 3, 1)]:
        yield call(x, dim=dim)
    for s in [(7, 8), (3, 5), (9, 14), (-1, 4), (1, 1), (1, 6), (6, 1), (2, 2)]:
        yield call(x, s)
    yield from (call(x, norm=norm) for norm in NORMS)
    yield from (call(Input((3, 6, 16), dtype, layout=layout), dim=(1, 2)) for layout in VIEWS)
    yield call(Input((2, 3, 2, 3, 2, 3, 4), dtype), dim=tuple(range(7)), norm="forward")
    yield call(Input((131, 257), dtype))
    yield call(Input((3, 130, 200), dtype), dim=(1,))
    yield call(Input((3, 0, 4), dtype), (2, 4), (1, 2))
    yield call(Input((0, 3, 4), dtype), dim=(1, 2))
    yield call(x, (4,), (0, 1)).refused("differ in length")
    yield call(x, dim=(1, -3)).refused("twice")
    yield call(x, (0, 4)).refused("at least 1 point")
    yield call(Input((8,), dtype), (8, 8)).refused("dim -2")
    yield call(Input((8, 8), "bfloat16")).refused("bfloat16")


def error(eps, expected, *args, **kwargs):
    """It grows with the number of passes, and is spread evenly over the outputs."""
    passes = math.log2(max(expected.shape, default=1) or 1)
    return 4 * (4 + passes) * eps.computed * expected.abs().square().mean().sqrt()


def transform(name, *extra):
    def reference(x, *args, **kwargs):
        if x.ndim > 1 and len(x) == 0:  # MKL refuses an empty batch.
            return reference(x.new_zeros(1, *x.shape[1:]), *args, **kwargs)[:0]
        return getattr(torch.fft, name)(x, *args, **kwargs)

    dtypes, usual = (REALS, "float32") if name[0] == "r" else (REALS + COMPLEX, "complex64")
    if name.endswith("fft"):
        return Op(name, reference, dtypes, basic, [*transforms(usual), *extra], error)
    # The transforms over two dimensions are those over any, but for a default.
    samples = list(over_several(usual))[0 if name.endswith("n") else -5 :]
    return Op(name, reference, dtypes, several_basic, [*samples, *extra], error)


def shift(name):
    samples = [call(Input(shape)) for shape in [(1,), (2,), (111,), (0, 3), (2, 3, 4, 5)]]
    samples += [call(Input((5, 6, 7)), dim) for dim in (0, -1, (2, 0))]
    samples += [call(Input((5, 6), layout=layout)) for layout in VIEWS]
    samples += [call(Input((3,)), 1).refused("dim 1")]
    reference = getattr(torch.fft, name)
    return Op(name, reference, REALS + COMPLEX, lambda x: [call(Input((7, 8), x))], samples)


OPS = [
    *(transform(name, *columns(), *rows(name)) for name in ("fft", "ifft")),
    *map(transform, ["fft2", "ifft2", "rfft2", "irfft2", "ifftn", "irfftn"]),
    transform("fftn", call(Input(())), call(Input((3,), "complex64"), dim=())),
    transform("rfft", *rows("rfft"), call(Input((8,), "complex64")).refused("complex64")),
    transform("rfftn", call(Input((3,)), dim=()).refused("no dimension")),
    transform("irfft", *rows("irfft"), call(Input((1,), "complex64")).refused("1 point")),
    *map(shift, ["fftshift", "ifftshift"]),
]
