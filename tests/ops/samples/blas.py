"""Rows of the blas family."""

from functools import partial

import torch
from pydantic import ValidationError
from torch.nn import functional

from tests.ops.inputs import COMPLEX, FLOATS, HALVES, INF, NAN, VIEWS, Input, given, spread
from tests.ops.rows import Op, call

TF32_EPSILON = 2**-10
ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def product(left, right, dtype="float32", layouts=("dense", "dense"), **options):
    pairs = zip((left, right), layouts, strict=True)
    return call(*(Input(shape, dtype, layout=layout) for shape, layout in pairs), **options)


def matmul_basic(dtype):
    yield product((19, 111), (111, 7), dtype)
    yield product((128, 256), (256, 64), dtype)
    yield product((3, 16, 24), (3, 24, 8), dtype, ("transposed", "transposed"))


def matmuls():
    for dtype in ("float32", "bfloat16"):
        for left, right in [
            ((111,), (111,)),
            ((111,), (111, 7)),
            ((7, 111), (111,)),
            ((111,), (3, 111, 7)),
            ((3, 7, 111), (111,)),
            ((1, 1), (1, 1)),
            ((7, 1), (1, 4097)),
            ((3, 4097), (4097, 5)),
            ((3, 7, 19), (19, 5)),
            ((7, 19), (3, 19, 5)),
            ((1, 7, 19), (3, 19, 5)),
            ((2, 1, 7, 19), (1, 3, 19, 5)),
            ((2, 3, 7, 19), (3, 19, 5)),
            ((2, 1, 3, 7, 8), (4, 1, 8, 5)),
            ((7, 0), (0, 5)),
        ]:
            yield product(left, right, dtype)
        for layout in (*VIEWS, "broadcast_last"):
            yield product((24, 32), (32, 16), dtype, (layout, "dense"))
            yield product((24, 32), (32, 16), dtype, ("dense", layout))
    for layout in ("batches_swapped", "heads_inside", "upside_down", "broadcast", "padded"):
        yield product((2, 3, 7, 16), (2, 3, 16, 5), layouts=(layout, layout))
        yield product((2, 3, 7, 16), (16, 5), layouts=(layout, "transposed"))
    for layout in ("offset", "stepped", "flipped", "broadcast"):
        yield product((19,), (19,), layouts=(layout, layout))
    for dtype in ("float32", "float16", "bfloat16"):
        yield product((1025, 1032), (1032,), dtype)
    yield product((1, 5000), (5000, 1024), "bfloat16", ("dense", "transposed"))
    yield product((2, 512, 1024), (1024, 1), layouts=("padded", "dense"))
    yield product((19,), (19,), "complex64")
    yield product((70_000, 2, 3), (70_000, 3, 2))
    yield from (product(*pair) for pair in [((0, 3), (3, 5)), ((0, 2, 3), (3, 5)), ((0,), (0,))])
    yield product((128, 256), (256, 64), tf32=True)
    yield product((3, 19, 111), (111, 7), tf32=True)
    yield product((19, 111), (111, 7), "float64", tf32=True)
    yield call(given([[1, NAN], [INF, 1], [1, 2]]), given([[1, 0], [2, 3]]))
    yield call(given([[1] * 4096] * 8, "bfloat16"), given([[1] * 8] * 4096, "bfloat16"))
    yield product((3, 4), (5, 3)).refused(r"\(3, 4\) and \(5, 3\)")
    yield product((), (3,)).refused("cannot be multiplied")
    yield product((2, 3, 4), (3, 4, 5)).refused("do not broadcast")
    yield call(Input((3, 3)), Input((3, 3), "float16")).refused("other is float16")
    yield product((3, 3), (3, 3), "int32").raises("int32")


def product_error(eps, magnitude, tf32):
    """The error of adding products, whose magnitudes add up to `magnitude`."""
    is_cut = tf32 and eps.stored == torch.finfo(torch.float32).eps
    return (2 * TF32_EPSILON if is_cut else 8 * eps.computed) * magnitude


def matmul_error(eps, expected, left, right, tf32=False):
    return product_error(eps, left.abs() @ right.abs(), tf32)


def layer(rows, width, dtype="float32", has_bias=True, **options):
    """The weights are scaled so that the outputs fall where the activations bend."""
    weight = Input((width, rows[-1]), dtype, spread(0, 1.5 / max(rows[-1], 1) ** 0.5))
    bias = [Input((width,), dtype)] if has_bias else []
    return call(Input(rows, dtype), weight, *bias, **options)


def linear_basic(dtype):
    for activation in ACTIVATIONS:
        yield layer((2, 16, 64), 48, dtype, activation=activation)
    yield layer((19, 111), 7, dtype, has_bias=False)


def linears():
    for dtype in ("float32", "float16"):
        for activation in ACTIVATIONS:
            yield layer((19, 111), 7, dtype, activation=activation)
            yield layer((32, 64), 48, dtype, has_bias=False, activation=activation)
        for layout in VIEWS:
            x, weight, bias = (Input(shape, dtype) for shape in [(2, 12, 32), (16, 32), (16,)])
            yield call(Input(x.shape, dtype, layout=layout), weight, bias, activation="relu")
            yield call(x, Input(weight.shape, dtype, layout=layout), bias)
        for layout in ("offset", "stepped", "broadcast"):
            yield call(x, weight, Input((16,), dtype, layout=layout), activation="gelu_tanh")
    for rows, width in [((111,), 7), ((1, 1), 1), ((3, 7), 4097), ((3, 4097), 1), ((70_000, 3), 2)]:
        yield layer(rows, width)
    yield from (layer(rows, width) for rows, width in [((0, 8), 4), ((3, 8), 0), ((3, 0), 4)])
    yield from (layer((1, 1032), 1025, dtype) for dtype in ("float32", "bfloat16"))
    yield layer((1024, 1032), 1)
    for rows, width in [((2, 8), 1), ((33, 520), 19), ((17, 2056), 111), ((3, 4096), 9)]:
        yield from (layer(rows, width, dtype, activation="gelu") for dtype in HALVES)
    yield layer((129, 64), 1025, "float16", activation="gelu_tanh")
    yield layer((3, 0), 4, activation="silu")
    yield layer((3, 0), 4, has_bias=False)
    yield layer((64, 256), 48, activation="relu", tf32=True)
    x, weight = Input((5, 8)), Input((4, 8))
    yield from (call(x, weight, Input(shape)) for shape in [(), (1,), (5, 1), (5, 4)])
    yield call(x, Input((8,)))
    yield call(Input((8,)), Input((8,)))
    yield call(given([[NAN, 1], [INF, 1], [1, 2]]), given([[1, 2], [-1, 3]]), given([1, 2]))
    yield call(x, Input((8, 4))).refused("does not fit weight")
    yield call(x, Input((2, 4, 8))).refused("does not fit weight")
    yield call(x, weight, Input((5,))).refused("does not broadcast")
    yield call(x, weight, Input((4,), "float64")).refused("bias is float64")
    yield call(x, weight, activation="tanh").raises("activation", ValidationError)


def linear(x, weight, bias=None, *, activation=None, tf32=False):
    return ACTIVATIONS[activation](functional.linear(x, weight, bias))


def linear_error(eps, expected, x, weight, bias=None, *, activation=None, tf32=False):
    """What an epilogue cannot do is done to the stored product, which has been rounded."""
    shift = 0 if bias is None else bias.abs()
    error = product_error(eps, functional.linear(x.abs(), weight.abs()) + shift, tf32)
    if bias is None and activation is None:
        return error
    return 1.2 * error + eps.stored * (functional.linear(x, weight).abs() + shift)


def matmul(left, right, *, tf32=False):
    return torch.matmul(left, right)


OPS = [
    Op("matmul", matmul, FLOATS + COMPLEX, matmul_basic, matmuls(), matmul_error),
    Op("linear", linear, FLOATS, linear_basic, linears(), linear_error),
]
