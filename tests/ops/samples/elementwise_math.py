"""Rows of elementwise powers, logarithms, trigonometry, special functions and rounding."""

import numpy as np
import torch

from tests.ops.inputs import (
    COMPLEX,
    FLOATS,
    INF,
    NAN,
    REALS,
    Input,
    given,
    positive,
    small,
    spread,
    varied,
)
from tests.ops.pointwise import (
    ORDERED,
    SHAPE,
    binary,
    every_half,
    from_integers,
    saturating,
    specials,
    specials_crossed,
    unary,
)
from tests.ops.rows import Op, call


def fractions(rng, shape, dtype):
    return rng.uniform(0.01, 0.99, shape)


def inside_one(rng, shape, dtype):
    return rng.uniform(-0.99, 0.99, shape)


def above_one(rng, shape, dtype):
    return rng.uniform(1, 50, shape)


def quarters(rng, shape, dtype):
    """With many ties between whole numbers."""
    return rng.integers(-40, 40, shape) / 4


def near_zeros(eps, expected, /, *args, **kwargs):
    """The error of a function that crosses 0 where its argument is not 0."""
    return 8 * eps.computed * (1 + expected.abs())


def floating(name, fill=varied, extra=(), **options):
    """An op that takes integers too, and gives float32 for them."""
    extra = [call(Input(SHAPE, "int32", small)), *extra]
    return unary(name, getattr(torch, name), fill=fill, extra=extra, **options)


def cube_root(x):
    return torch.as_tensor(np.cbrt(x.double().numpy())).to(x.dtype)


def tiny():
    return [call(given([1e-30, -1e-20, 1e-7, -1e-4]))]


def roots():
    for dtype in COMPLEX:
        yield call(given([0, -4, complex(-4, -0.0), 2j, -1 + 1e-10j, 3e30 + 4e30j], dtype))


def logarithms():
    yield call(given([1, -1, complex(-4, -0.0), 1 + 1e-4j, 1.0001, 3e30 + 4e30j], "complex64"))


def odds():
    yield call(Input(SHAPE, fill=specials), 0.125)
    yield call(Input(SHAPE, fill=fractions), eps=-1.0)
    yield call(Input((3,)), 1j).refused("eps must be real")


def places():
    for decimals in (1, 3, -1):
        yield call(Input(SHAPE, fill=spread(0, 100)), decimals=decimals).unwidened()
    yield call(Input(SHAPE, "float64"), decimals=12)
    yield call(Input((3,)), decimals=1.5).refused("not an integer")


def neighbours(dtype):
    yield call(Input(SHAPE, dtype), Input(SHAPE, dtype)).unwidened()
    yield call(Input(SHAPE, dtype, specials), Input(SHAPE, dtype, specials_crossed)).unwidened()


def axes():
    parts = [0.0, -0.0, 1.0, -1.0, INF, -INF, NAN]
    return [call(given([complex(re, im) for re in parts for im in parts], "complex64"))]


def joined(dtype):
    yield call(Input(SHAPE, dtype), Input(SHAPE, dtype))


def parts():
    yield call(Input((3, 1)), Input((4,)))
    yield call(Input((3,)), Input((3,), "float64")).refused("cast one of them")
    yield call(*[Input((3,), "bfloat16")] * 2).refused("bfloat16")


BOTH = FLOATS + COMPLEX

OPS = [
    floating("exp", dtypes=BOTH, extra=[*from_integers()[1:], *every_half()]),
    floating("log", positive, logarithms(), dtypes=BOTH),
    floating("sqrt", positive, roots(), dtypes=BOTH),
    *(floating(name, positive) for name in ("log2", "log10", "rsqrt")),
    *(floating(name, inside_one, tiny()) for name in ("log1p", "asin", "acos", "atanh")),
    *(floating(name, extra=tiny()) for name in ("expm1", "sinh", "asinh", "atan", "erf")),
    *(floating(name, spread(0, 30)) for name in ("sin", "cos", "tan")),
    *(floating(name) for name in ("exp2", "cosh", "erfc")),
    *(floating(name, extra=[*saturating(), *every_half()]) for name in ("sigmoid", "tanh")),
    floating("acosh", above_one),
    floating("lgamma", positive, error=near_zeros),
    floating("logit", fractions, odds(), error=near_zeros),
    unary("cbrt", cube_root),
    *(
        unary(name, getattr(torch, name), fill=quarters, error=None)
        for name in ("ceil", "floor", "trunc", "frac")
    ),
    unary("round", torch.round, fill=quarters, extra=places(), error=None),
    unary("sign", torch.sign, ORDERED, error=None),
    unary("step", lambda x: (x > 0).to(x.dtype), error=None),
    binary("atan2", torch.atan2, extra=[call(*[Input(SHAPE, "int32", small)] * 2)]),
    binary("hypot", torch.hypot, extra=[call(given([3e30, 3e-30]), given([4e30, 4e-30]))]),
    binary("copysign", torch.copysign, extra=[call(Input(SHAPE), -0.0)], error=None),
    Op(
        "nextafter",
        torch.nextafter,
        FLOATS,
        neighbours,
        [call(*[Input((3,), "int32")] * 2).refused("int32")],
    ),
    *(
        unary(name, getattr(torch, name), COMPLEX, extra=[call(Input(SHAPE))], error=None)
        for name in ("real", "conj")
    ),
    unary("imag", torch.imag, COMPLEX, extra=[call(Input((3,))).refused("float32")], error=None),
    unary("angle", torch.angle, COMPLEX, extra=axes()),
    Op("complex", torch.complex, REALS, joined, parts()),
]
