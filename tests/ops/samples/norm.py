"""Rows of the norm family."""

import numpy as np
from torch.nn import functional

from tests.ops.inputs import FLOATS, INF, NAN, VIEWS, Input, given, not_finite, small, spread
from tests.ops.rows import Op, call, roundings

# Part of a warp, a warp, a block, and more than registers or shared memory can hold.
WIDTHS = (1, 7, 32, 111, 384, 1024, 4097, 8192, 40_000)
WIDE = spread(0, 4)


def softmax_basic(dtype):
    yield call(Input((19, 111), dtype, WIDE), -1)
    yield call(Input((19, 111), dtype, WIDE), 0)


def softmaxes():
    for dtype in ("float32", "bfloat16"):
        yield from (call(Input((5, width), dtype, WIDE), -1) for width in WIDTHS)
    yield call(Input((2, 40_000), "float64"), -1)
    for width in (7, 1024, 40_000):
        yield call(Input((6, width), fill=not_finite), -1)
        yield call(Input((6, width), fill=spread(-1e3, 100)), -1)
    yield from (call(Input((9, 384), layout=layout), -1) for layout in VIEWS)
    yield call(Input((3, 8192), "bfloat16", layout="offset"), -1)
    yield from (call(Input((5, 19, 33)), dim) for dim in (0, 1, -2))
    yield call(Input((4097, 3)), 0)
    yield from (call(Input((2, size, 40), "bfloat16", WIDE), 1) for size in (3, 16, 5000))
    yield call(Input((6, 40, 8), fill=not_finite), 1)
    # Each size of cluster, and then more than any holds.
    for width in (32_768, 50_257, 131_072, 262_144, 262_157):
        yield call(Input((3, width), "bfloat16", WIDE), -1)
    yield from (call(Input((2, width), layout="offset"), -1) for width in (9001, 70_001))
    yield from (call(Input((9, 2051), dtype, WIDE), -1) for dtype in FLOATS)
    yield call(Input((19, 33), layout="transposed"), 0)
    yield call(Input((2, 3, 5, 32), layout="heads_inside"), -1)
    yield call(Input((70_000, 7)), 1)
    yield call(Input((70_000, 2, 3)), 1)
    yield from (call(Input(shape)) for shape in [(), (7,), (3, 7), (2, 3, 7), (2, 2, 3, 7)])
    yield from (call(Input(shape), -1) for shape in [(), (0, 7), (7, 0)])
    yield call(given([65_504, 65_504, -65_504], "float16"), 0)
    yield call(given([np.finfo("float32").min, 0, 1]), 0)
    yield call(Input((19, 111), "float16"), -1, dtype="float32")
    yield call(Input((19, 111), "int32", small), -1, dtype="float32")
    yield call(given([2049, 2048]), 0, dtype="float16").unwidened()
    yield call(Input((3, 4)), 2).refused("dim 2")
    yield call(Input((3, 4), "int32"), 1).refused("int32")
    yield call(Input((3, 4), "complex64"), 1).refused("complex64")


def softmax_error(eps, expected, x, dim=None, dtype=None):
    """A fast exponential rounds its argument, which is as large as x or the row's maximum."""
    size = x.double().abs().nan_to_num(0, 0)
    if x.numel() == 0 or dim is None:
        return eps.computed * (32 + 4 * size) * expected
    peak = x.amax(dim, keepdim=True).abs()
    return eps.computed * (32 + 2 * size + 2 * peak) * expected


def log_softmaxes():
    yield from (call(Input((6, width), fill=not_finite), -1) for width in (7, 1024, 40_000))
    yield call(Input((6, 40, 8), fill=not_finite), 1)
    yield call(Input((5, 384), fill=spread(-1e3, 100)), -1)  # A softmax would underflow.
    yield from (call(Input(shape), -1) for shape in [(), (0, 7), (7, 0)])
    yield call(Input((19, 111), "float16"), -1, dtype="float32")
    yield call(Input((3, 4), "int32"), 1).refused("int32")


def log_softmax_error(eps, expected, *args, **kwargs):
    return eps.computed * (16 + 2 * expected.abs())


def affine(shape, dtype="float32", fill=WIDE, layout="dense", dims=1):
    row = shape[-dims:]
    return call(Input(shape, dtype, fill, layout), row, Input(row, dtype), Input(row, dtype))


def layer_norms():
    for dtype in ("float32", "float16"):
        yield from (affine((5, width), dtype) for width in WIDTHS)
    yield affine((2, 40_000), "float64")
    for width in (7, 1024, 40_000):
        yield affine((6, width), fill=not_finite)
        yield affine((5, width), fill=spread(1e4, 1))
    yield affine((5, 384), "float16", spread(0, 1e4))  # The squares overflow a half.
    yield affine((5, 111), fill=spread(3, 0))
    yield from (affine((9, 384), layout=layout) for layout in VIEWS)
    yield affine((3, 8192), "float16", layout="offset")
    yield affine((3, 5, 7), dims=2)
    yield affine((3, 5, 7), dims=3)
    yield affine((3, 5, 7), layout="transposed", dims=2)
    yield affine((2, 3, 5, 32), layout="heads_inside")
    yield from (affine(shape) for shape in [(111,), (70_000, 7), (0, 7), (7, 0)])
    x, row = Input((9, 384)), Input((384,))
    yield call(x, (384,))
    yield call(x, [384], row, eps=0.5)
    yield call(x, (384,), bias=row)
    yield call(x, (384,), Input((384,), layout="offset"), Input((384,), layout="stepped"))
    yield call(Input((9, 384), "bfloat16"), (384,), row, row)
    yield call(x, (9,)).refused("normalized_shape")
    yield call(x, ()).refused("normalized_shape")
    yield call(x, (384,), Input((1, 384))).refused("weight has shape")
    yield call(x, (384,), row, Input((384,), "float64")).refused("bias is float64")
    yield call(Input((3,), "int32"), (3,)).refused("int32")


def layer_norm_error(precision, expected, x, shape, weight=None, bias=None, eps=1e-5):
    """Centring loses a few roundings of the row's own size. A raw second moment loses far more."""
    if x.numel() == 0:
        return 0.0
    dims = tuple(range(-len(shape), 0))
    deviation = (x.var(dims, correction=0, keepdim=True) + eps).sqrt()
    size = x.abs().amax(dims, keepdim=True) / deviation * (1 if weight is None else weight.abs())
    return 16 * precision.computed * (size + expected.abs())


def layer_norm_basic(dtype):
    yield affine((19, 111), dtype)


def weighted(shape, dtype="float32", fill=WIDE, layout="dense", dims=1):
    return call(Input(shape, dtype, fill, layout), shape[-dims:], Input(shape[-dims:], dtype), 1e-6)


def rms_norm_basic(dtype):
    yield weighted((19, 111), dtype)
    yield call(Input((5, 64), dtype, spread(0, 3e-4)), (64,)).unwidened()  # The default eps shows.


def rms_norms():
    yield from (weighted((5, width), "bfloat16") for width in WIDTHS)
    yield from (weighted((6, width), fill=not_finite) for width in (7, 1024, 40_000))
    yield weighted((5, 384), "float16", spread(0, 1e4))  # The squares overflow a half.
    yield weighted((5, 111), fill=spread(0, 0))
    yield from (weighted((9, 384), layout=layout) for layout in VIEWS)
    yield from (weighted((3, 5, 7), layout=layout, dims=2) for layout in ("dense", "transposed"))
    yield from (weighted(shape) for shape in [(111,), (0, 7), (7, 0)])
    x = Input((9, 384))
    yield call(x, [384], Input((384,), layout="stepped"), eps=0.5)
    yield call(Input((9, 384), "bfloat16"), (384,), Input((384,)), 1e-6)
    yield call(x, (9,)).refused("normalized_shape")
    yield call(x, (384,), Input((1, 384))).refused("weight has shape")
    yield call(Input((3,), "int32"), (3,)).refused("int32")


def normalize_basic(dtype):
    yield call(Input((19, 111), dtype, WIDE))


def normalizes():
    yield from (call(Input((5, 7, 32)), p, dim) for p, dim in [(1, 0), (3, -1), (2, (0, 2))])
    yield from (call(Input((9, 384), layout=layout)) for layout in ("transposed", "offset"))
    yield call(Input((5, 384), "float16", spread(0, 1e4)))  # The squares overflow a half.
    yield call(Input((5, 7), fill=spread(0, 0)))
    yield call(Input((5, 7)), eps=10.0)
    yield from (call(Input(shape), dim=-1) for shape in [(), (0, 7), (7, 0)])
    yield call(Input((3,))).refused("dim 1")
    yield call(Input((3, 4), "int32")).refused("int32")
    yield from (call(Input(shape, "float16"), INF) for shape in [(5, 7), (0, 7)])
    yield from (call(Input((3, 4)), p).raises(f"p={p}") for p in (0.0, -1.0, NAN))


OPS = [
    Op(
        "log_softmax",
        functional.log_softmax,
        FLOATS,
        softmax_basic,
        log_softmaxes(),
        log_softmax_error,
    ),
    Op("normalize", functional.normalize, FLOATS, normalize_basic, normalizes(), roundings(16)),
    Op("rms_norm", functional.rms_norm, FLOATS, rms_norm_basic, rms_norms(), roundings(16)),
    Op("softmax", functional.softmax, FLOATS, softmax_basic, softmaxes(), softmax_error),
    Op(
        "layer_norm",
        functional.layer_norm,
        FLOATS,
        layer_norm_basic,
        layer_norms(),
        layer_norm_error,
    ),
]
