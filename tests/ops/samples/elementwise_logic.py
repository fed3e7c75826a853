"""Rows of the elementwise ops that compare, choose, or work on truth values and bits."""

import torch
from pydantic import ValidationError

from baracuda_protocol.dtypes import named
from tests.ops.inputs import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    NUMBERS,
    Input,
    given,
    small,
    varied,
)
from tests.ops.pointwise import (
    ORDERED,
    SHAPE,
    binary,
    specials,
    specials_crossed,
    unary,
)
from tests.ops.rows import Op, call


def comparison(name, dtypes):
    extra = [call(Input(SHAPE, "float32", small), 2)]
    if "complex64" not in dtypes:
        extra.append(call(Input((3,), "complex64"), 1).refused("complex64"))
    return binary(name, getattr(torch, name), dtypes, (small, small), extra, error=None)


def selections():
    condition = Input(SHAPE, "bool")
    yield call(condition, Input(SHAPE, fill=specials), Input(SHAPE, fill=specials_crossed))
    yield call(condition, Input(SHAPE, "float16"), -INF)
    yield call(condition, 1, 0)
    yield call(condition, 0.5, Input(SHAPE, "int32", small))
    yield call(condition, Input(SHAPE, "int8"), Input(SHAPE, "float64"))
    yield call(Input((3, 1, 1), "bool"), Input((5, 1)), Input((7,)))
    yield call(Input((), "bool"), Input(()), Input(()))
    yield call(Input((0, 1), "bool"), Input((3,)), 0)
    for layout in ("offset", "transposed", "flipped"):
        yield call(Input(SHAPE, "bool", layout=layout), Input(SHAPE), Input(SHAPE))
    yield call(Input((3,)), 1, 0).refused("condition")
    yield call(Input((3,), "bool"), Input((4,)), 0).refused("do not broadcast")


def select(dtype):
    yield call(Input(SHAPE, "bool"), Input(SHAPE, dtype), Input(SHAPE, dtype))


def clamped(dtype):
    yield call(Input(SHAPE, dtype, small), 2, 5)


def bounds():
    yield call(Input(SHAPE, fill=specials), -1, 2.5)
    yield call(Input(SHAPE, fill=specials), NAN, 1)
    yield call(Input(SHAPE), 1, -1)
    yield call(Input(SHAPE, "bfloat16"), min=0.1)
    yield call(Input(SHAPE, "int32", small), max=0.5)
    yield call(Input(SHAPE), Input(SHAPE[1:]), Input(SHAPE))
    yield call(Input((3,))).refused("at least one")
    yield call(Input((3,), "uint8"), 0, 300).refused("does not fit")
    yield call(Input((3,), "complex64"), 0, 1).refused("complex64")
    yield call(Input((3,)), max="1").refused("Tensor or a number", ValidationError)


def filled(dtype):
    yield call(Input(SHAPE, dtype), Input(SHAPE, "bool"), 1)


def fillings():
    mask = Input(SHAPE, "bool")
    yield call(Input(SHAPE, "float16"), Input(SHAPE[1:], "bool"), -INF)
    yield call(Input(SHAPE, "int32"), mask, 2.5)
    yield call(Input(SHAPE), mask, given(3, "float64"))
    yield call(Input(SHAPE), Input(SHAPE), 1).refused("mask")
    yield call(Input(SHAPE), mask, Input(SHAPE)).refused("one number")
    yield call(Input(SHAPE, "int8"), mask, 300).refused("does not fit")


def predicate(name):
    values = [1, complex(1, NAN), complex(INF, 1), complex(0, -INF), complex(NAN, INF)]
    extra = [call(given(values, "complex64")), call(Input(SHAPE, "int32"))]
    return unary(name, getattr(torch, name), FLOATS + COMPLEX, extra=extra, error=None)


def logical(name):
    extra = [call(Input(SHAPE, fill=specials), Input(SHAPE, "int8", small))]
    return binary(name, getattr(torch, name), BOOL, extra=extra, error=None)


def counts(rng, shape, dtype):
    """Some are negative, and some too wide."""
    return rng.integers(0 if dtype.startswith("u") else -2, 8 * named(dtype).itemsize + 3, shape)


def bitwise(name, dtypes=INTEGERS + BOOL, fill=varied):
    extra = [call(Input(SHAPE, "int32"), 5), call(Input((3,)), 1).refused("float32")]
    return binary(name, getattr(torch, name), dtypes, (varied, fill), extra, error=None)


OPS = [
    binary("maximum", torch.maximum, ORDERED, error=None),
    binary("minimum", torch.minimum, ORDERED, error=None),
    *(comparison(name, NUMBERS + BOOL) for name in ("eq", "ne")),
    *(comparison(name, ORDERED + BOOL) for name in ("lt", "le", "gt", "ge")),
    Op("where", torch.where, ALL, select, selections()),
    *(binary(name, getattr(torch, name), error=None) for name in ("fmax", "fmin")),
    Op("clamp", torch.clamp, ORDERED, clamped, bounds()),
    Op("masked_fill", torch.masked_fill, ALL, filled, fillings()),
    *map(predicate, ("isnan", "isinf", "isfinite")),
    unary(
        "logical_not",
        torch.logical_not,
        BOOL,
        extra=[call(Input(SHAPE, fill=specials))],
        error=None,
    ),
    *map(logical, ("logical_and", "logical_or", "logical_xor")),
    unary("bitwise_not", torch.bitwise_not, INTEGERS + BOOL, error=None),
    *map(bitwise, ("bitwise_and", "bitwise_or", "bitwise_xor")),
    *(bitwise(name, INTEGERS, counts) for name in ("bitwise_left_shift", "bitwise_right_shift")),
]
