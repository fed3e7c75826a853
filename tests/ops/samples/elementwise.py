"""Rows of elementwise arithmetic and casts, and the layouts that all elementwise ops share."""

import numpy as np
import torch
from pydantic import ValidationError

from tests.ops.inputs import (
    ALL,
    COMPLEX,
    FLOAT8,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    NIBBLES,
    NUMBERS,
    SIGNED,
    VIEWS,
    WIDTHS,
    Input,
    given,
    nonzero,
    positive,
    small,
    varied,
)
from tests.ops.pointwise import (
    ORDERED,
    SHAPE,
    binary,
    cancellation,
    from_integers,
    specials,
    specials_crossed,
    unary,
)
from tests.ops.rows import Op, call, roundings


def exponents(rng, shape, dtype):
    return rng.integers(0, 12, shape) if dtype in INTEGERS else varied(rng, shape, dtype)


def bases(rng, shape, dtype):
    return (varied if dtype in INTEGERS else positive)(rng, shape, dtype)


def shapes():
    """Those that all unary ops share, tried on `neg`."""
    yield from (call(Input(shape)) for shape in [(0,), (3, 0, 2), *((n,) for n in WIDTHS)])
    yield from (call(Input(SHAPE, layout=layout)) for layout in ("offset", "transposed"))
    yield call([1.0]).refused("Tensor", ValidationError)


def skeleton():
    """The layouts and sizes that all elementwise ops share, tried on `add`."""
    for dtype in ("float32", "int8"):
        for layout in (*VIEWS, "broadcast_last"):
            yield call(Input((24, 64), dtype, layout=layout), Input((24, 64), dtype))
            yield call(Input(SHAPE, dtype), Input(SHAPE, dtype, layout=layout))
    for dtype in ("bfloat16", "float32", "int8", "complex128"):
        for size in (*WIDTHS, 16, 4096, 2**20 + 3):
            yield call(Input((size,), dtype), Input((size,), dtype))
        yield call(*[Input((4097,), dtype, layout="offset")] * 2)
    yield call(*[Input((130, 257), layout="transposed")] * 2)
    yield call(Input((0, 3)), Input((3,)))
    yield call(Input((3, 1, 7)), Input((5, 1)))
    yield call(Input((1031, 1028)), Input((1028,)))
    yield call(Input((70_000, 3)), Input((70_000, 1)))
    yield call(Input((5, 33, 384), "float16"), Input((384,), "float16"))
    yield call(Input((2, 3, 5, 16), layout="heads_inside"), Input((3, 1, 16), layout="stepped"))
    yield call(Input((2, 1, 3, 1, 2, 1, 3, 1)), Input((1, 3, 1, 2, 1, 3, 1, 2)))


def promotions():
    """Mixed operands, to see them converted. `test_promotion.py` has the dtypes of every pair."""
    for left, right in [
        ("float16", "bfloat16"),
        ("float16", "float64"),
        ("int8", "uint8"),
        ("int16", "int64"),
        ("int32", "float16"),
        ("bool", "float32"),
        ("bool", "int8"),
        ("float64", "complex64"),
        ("int32", "complex128"),
    ]:
        yield call(Input(SHAPE, left, small), Input(SHAPE, right)).unwidened()
    yield call(Input(SHAPE, "uint16"), Input(SHAPE))
    for dtype, zero_d in [("float16", "float64"), ("int8", "int64"), ("int32", "float64")]:
        yield call(Input(SHAPE, dtype), given(3, zero_d))
    for dtype, number in [("float16", 0.1), ("int32", 2.5), ("uint8", -1), ("float32", 1 - 2j)]:
        yield call(Input(SHAPE, dtype, small), number)
    yield call(Input(SHAPE, "int64"), 2**62 + 1)
    yield call(Input(SHAPE, "float64"), 0.1)
    yield call(Input(SHAPE, "bool"), 1)
    yield call(Input(SHAPE, "bfloat16"), np.float64(0.5))
    yield call(Input(SHAPE, "int8"), np.int64(3))
    yield call(Input((3,), "uint32"), Input((3,), "int64")).raises("no common dtype")
    yield call(Input((3,)), 2**64).raises("64 bits", ValidationError)
    yield call(Input((3,)), "1").refused("Tensor or a number", ValidationError)
    yield call(1, 2).raises("must be a tensor")


def scaled():
    for dtype, alpha in [("float32", -0.3), ("bfloat16", 2.5), ("int32", 3), ("complex64", 2j)]:
        yield call(Input(SHAPE, dtype), Input(SHAPE, dtype), alpha=alpha)
    yield call(2.5, Input(SHAPE))
    yield call(Input((3,), "int32"), Input((3,), "int32"), alpha=0.5).refused("alpha")
    yield call(Input((3,)), Input((3,)), alpha=1j).refused("alpha")


def differences():
    yield from scaled()
    yield call(1, Input((3,), "bool")).refused("bool")
    yield call(Input((3,)), Input((3,), "bool")).refused("bool")


def products():
    yield call(Input(SHAPE, "float16", small), 1e-5)
    yield call(given([1e-3, -1e-2, 1], "float16"), 1e5)  # The number itself overflows a half.
    yield call(Input(SHAPE, "int16"), -7)


def quotients():
    for mode in ("trunc", "floor"):
        for dtype in ("bfloat16", "float32", "float64", "int8", "int64", "uint32"):
            yield call(Input(SHAPE, dtype), Input(SHAPE, dtype, nonzero), rounding_mode=mode)
        pairs = Input(SHAPE, fill=specials), Input(SHAPE, fill=specials_crossed)
        yield call(*pairs, rounding_mode=mode)
        yield call(Input((3,), "complex64"), 2, rounding_mode=mode).refused("rounding_mode")
    yield call(Input(SHAPE, "int32", small), Input(SHAPE, "int32", small))
    yield call(Input(SHAPE, "float16"), 3)
    yield call(1, Input(SHAPE))
    yield call(given([3e30 + 4e30j, 1e-30j], "complex64"), given([1e30j, 2e-30], "complex64"))
    yield call(Input((3,)), 2, rounding_mode="up").refused("rounding_mode", ValidationError)


def floored():
    yield call(Input(SHAPE, "int32"), -7)
    yield call(given([1.0, -1.0, 6.0, 1e6]), given([0.1, 0.1, 0.2, 0.3]))
    yield call(Input((3,), "complex64"), 2).refused("complex64")


def powers():
    for exponent in (2, 3, 0, -1, 0.5, -1.75):
        yield call(Input(SHAPE), exponent)
    yield call(2.0, Input(SHAPE))
    yield call(Input(SHAPE, "int32"), 3)
    yield call(Input(SHAPE, "int32", positive), 0.5)
    yield call(Input(SHAPE, "complex64"), 2)
    yield call(given([0, 1j, -2], "complex64"), given([2, 0, 3], "complex64"))
    yield call(Input(SHAPE, "int32", small), Input(SHAPE, "int32", small))
    yield call(Input((3,), "int32"), -1).refused("negative integer power")


def magnitudes():
    yield call(given([0, 3e30 + 4e30j, 3e-30 - 4e-30j, complex(INF, NAN)], "complex64"))
    yield from (call(given([np.iinfo(dtype).min, -1, 0], dtype)) for dtype in SIGNED)


def through_float32(dtype):
    yield call(Input(SHAPE, dtype), dtype="float32")
    yield call(Input(SHAPE, fill=positive if dtype[0] == "u" else scaled_up), dtype=dtype)


def scaled_up(rng, shape, dtype):
    return 20 * varied(rng, shape, dtype) * (rng.random(shape) < 0.9)


def conversions():
    for source, target in [
        ("float16", "bfloat16"),
        ("bfloat16", "float16"),
        ("float64", "bfloat16"),
        ("float64", "complex64"),
        ("float64", "float8_e4m3fn"),
        ("bfloat16", "float8_e5m2"),
        ("float8_e4m3fn", "float16"),
        ("float8_e5m2", "float8_e4m3fn"),
        ("complex128", "complex64"),
        ("complex64", "complex128"),
        ("complex64", "bool"),
        ("complex64", "int32"),
        ("float16", "int64"),
        ("int64", "int8"),
        ("int64", "float64"),
        ("int64", "bool"),
        ("int32", "float16"),
        ("int32", "int4"),
        ("int8", "uint32"),
        ("uint32", "int64"),
        ("uint8", "uint4"),
        ("int4", "uint4"),
        ("uint4", "bfloat16"),
        ("bool", "int64"),
    ]:
        yield call(Input(SHAPE, source), dtype=target)
    for target in ("float16", "bfloat16", "float64", "bool", *FLOAT8):
        yield call(Input(SHAPE, fill=specials), dtype=target)
    yield call(given([65519, 65520, 1e-8, 6e-8, 2049, 2051]), dtype="float16")
    for layout in VIEWS:
        yield call(Input(SHAPE, layout=layout), dtype="bfloat16")
    for layout in ("offset", "transposed", "flipped"):
        yield call(Input(SHAPE, "int4", layout=layout), dtype="int8")
        yield call(Input(SHAPE, "int8", layout=layout), dtype="int4")
    for shape in [(), (0, 3), *((width,) for width in WIDTHS)]:
        yield call(Input(shape), dtype="float16")
        yield call(Input(shape, fill=small), dtype="int4")
    yield call(Input((2**20 + 4,), "bfloat16"), dtype="float32")
    yield call(Input((3,)), dtype="uint64").raises("uint64", ValidationError)


DIVISION = (varied, nonzero)

OPS = [
    unary("abs", torch.abs, NUMBERS, extra=magnitudes()),
    unary("neg", torch.neg, NUMBERS, extra=shapes(), error=None),
    unary("square", torch.square, NUMBERS),
    unary("cube", lambda x: x**3),
    unary("reciprocal", torch.reciprocal, FLOATS + COMPLEX, extra=from_integers()),
    binary(
        "add", torch.add, NUMBERS, extra=[*skeleton(), *promotions(), *scaled()], error=cancellation
    ),
    binary("sub", torch.sub, NUMBERS, extra=differences(), error=cancellation),
    binary("mul", torch.mul, NUMBERS, extra=products()),
    binary("div", torch.div, NUMBERS, DIVISION, quotients()),
    binary("floor_divide", torch.floor_divide, ORDERED, DIVISION, floored(), roundings(0)),
    binary("remainder", torch.remainder, ORDERED, DIVISION, floored()),
    binary("fmod", torch.fmod, ORDERED, DIVISION, floored(), None),
    binary("pow", torch.pow, NUMBERS, (bases, exponents), powers(), roundings(32)),
    Op("cast", torch.Tensor.to, ALL + NIBBLES, through_float32, conversions(), may_alias=True),
]
