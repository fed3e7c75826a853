"""Rows of the activation functions."""

from pydantic import ValidationError
from torch.nn import functional

from tests.ops.inputs import (
    FLOATS,
    NAN,
    Input,
    given,
    spread,
)
from tests.ops.pointwise import (
    SHAPE,
    binary,
    cancellation,
    every_half,
    saturating,
    specials,
    unary,
)
from tests.ops.rows import Op, call, roundings


def activations():
    for dtype in FLOATS:
        yield call(Input(SHAPE, dtype), approximate="tanh")
    yield from every_half()
    yield from every_half(approximate="tanh")
    yield call(given([NAN, -1e4, -20, 0, 20, 1e4]), approximate="tanh")
    yield call(Input((3,), "int32")).refused("int32")
    yield call(Input((3,)), approximate="fast").refused("approximate", ValidationError)


def rectifying():
    yield call(Input((3,)), inplace=True).raises("inplace is not supported")


def activation(name, *extra, **options):
    return unary(name, getattr(functional, name), fill=spread(0, 3), extra=extra, **options)


def with_numbers(*args, **kwargs):
    return call(Input(SHAPE, fill=spread(0, 3)), *args, **kwargs)


def slopes(dtype):
    yield call(Input((3, 5, 16), dtype), Input((5,), dtype))


def channels():
    yield call(Input(SHAPE, fill=specials), given([0.25]))
    yield call(Input((9, 5)), Input((5,), layout="stepped"))
    yield call(Input((7,)), Input(()))
    yield call(Input(()), Input((1,)))
    yield call(Input((0, 3)), Input((3,)))
    yield call(Input((2, 3)), Input((2,))).refused("3 channels")
    yield call(Input((2, 3)), Input((3,), "float64")).refused("cast one of them")


def halved(dtype):
    yield call(Input((7, 48), dtype))


def halves():
    yield call(Input((4, 111), fill=specials), 0)
    yield call(Input((3, 6, 5), layout="transposed"), dim=1)
    yield call(Input((3, 0)))
    yield call(Input((3, 5))).refused("no halves")
    yield call(Input(())).refused("no halves")
    yield call(Input((4,)), 1).refused("outside the range")
    yield call(Input((4,), "int32")).refused("int32")


def gated(name, gate, **options):
    views = call(*[Input((7, 48), "bfloat16", layout="padded")] * 2)
    return binary(name, lambda x, y: x * gate(y), extra=[views], **options)


def of_the_product(eps, expected, x, gate):
    return cancellation(eps, expected, x * gate)


OPS = [
    unary("gelu", functional.gelu, extra=activations(), error=cancellation),
    activation("relu", *rectifying(), error=None),
    activation("relu6", error=None),
    activation("silu", *saturating(), *rectifying()),
    activation("mish", *saturating()),
    *map(activation, ("selu", "hardsigmoid", "hardswish", "softsign")),
    activation("tanhshrink", error=cancellation),
    activation("elu", with_numbers(0.3), with_numbers(1j).refused("must be real"), *rectifying()),
    activation("leaky_relu", with_numbers(negative_slope=-2)),
    activation("hardtanh", with_numbers(-2, 0.1), with_numbers(1, 0).refused("above"), error=None),
    activation("threshold", threshold=0.5, value=-7.1, error=None),
    activation("softplus", *saturating(), with_numbers(2, 3), with_numbers(beta=-0.5)),
    activation("hardshrink", with_numbers(2), error=None),
    activation("softshrink", with_numbers(2), with_numbers(-1).refused("at least 0")),
    Op("prelu", functional.prelu, FLOATS, slopes, channels(), roundings(1)),
    Op("glu", functional.glu, FLOATS, halved, halves(), roundings(8)),
    gated("swiglu", functional.silu),
    gated("geglu", functional.gelu, error=of_the_product),
    gated("reglu", functional.relu),
]
