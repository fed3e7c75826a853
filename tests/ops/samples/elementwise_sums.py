"""Rows of the elementwise ops that multiply and add in one step."""

from fractions import Fraction

import numpy as np
import torch

from tests.ops.inputs import (
    FLOATS,
    INTEGERS,
    Input,
    given,
    small,
)
from tests.ops.pointwise import (
    ORDERED,
    SHAPE,
    cancellation,
    specials,
    specials_crossed,
)
from tests.ops.rows import Op, call


def triples(dtype):
    yield call(*[Input(SHAPE, dtype)] * 3)


def with_specials():
    return call(Input(SHAPE, fill=specials), Input(SHAPE, fill=specials_crossed), Input(SHAPE))


def cancelling(eps, expected, start, *args, **kwargs):
    """The error of adding a term to the first operand, which it may cancel."""
    return 4 * eps.computed * (start.abs() + (expected - start).abs())


def scaled(dtype):
    yield call(Input(SHAPE, dtype), *((3, 7) if dtype in INTEGERS else (0.3, -1.7)))


def scalings():
    yield call(Input(SHAPE, fill=specials), -2, 1)
    yield call(Input(SHAPE, "int32", small), 0.5, 1)
    yield call(Input((3,)), 1j, 0).raises("complex64")


def rounded_once(a, b, c):
    """Exact rational arithmetic, and then the nearest value of the dtype, with ties to even."""
    limits = torch.finfo(a.dtype)

    def nearest(a, b, c):
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        binade = Fraction(2) ** (abs(exact.numerator).bit_length() - exact.denominator.bit_length())
        spacing = max(binade, Fraction(limits.tiny)) * Fraction(limits.eps)
        return float(round(exact / spacing) * spacing)

    arrays = [x.double().numpy() for x in (a, b, c)]
    return torch.from_numpy(np.vectorize(nearest)(*arrays)).to(a.dtype)


def fused(dtype):
    yield call(*[Input((111,), dtype)] * 3).unwidened()
    # The product lies halfway between two values, and only the tiny term decides between them.
    limits = torch.finfo(getattr(torch, dtype))
    factors = [1024 * (1 + limits.eps), 1024 * (1 + 3 * limits.eps)]
    terms = [-limits.tiny, limits.tiny]
    yield call(given(factors, dtype), given([1.5, 1.5], dtype), given(terms, dtype)).unwidened()


def weights():
    yield with_specials()
    for weight in (0, 0.3, 1, -2.5):
        yield call(Input(SHAPE, "bfloat16"), Input(SHAPE, "bfloat16"), weight)
    yield call(*[Input((3,), "int32")] * 3).refused("int32")


def updates():
    yield with_specials()
    yield call(Input(SHAPE, "float16"), Input(SHAPE), Input(SHAPE[1:]), value=-0.3)
    yield call(*[Input((3,))] * 3, value=1j).refused("must be real")
    yield call(Input((3,)), Input((3,)), Input((4,))).refused("do not broadcast")


def of_both_ends(eps, expected, start, end, weight):
    return cancellation(eps, expected, start, end) * (1 + abs(weight))


def of_both_terms(eps, expected, x, scale, offset):
    return cancellation(eps, expected, x * scale, offset)


OPS = [
    Op(
        "affine",
        lambda x, scale, offset: scale * x + offset,
        ORDERED,
        scaled,
        scalings(),
        of_both_terms,
    ),
    Op("fma", rounded_once, FLOATS, fused, [call(*[Input((3,), "int32")] * 3).raises("int32")]),
    Op("lerp", torch.lerp, FLOATS, triples, weights(), of_both_ends),
    Op("addcmul", torch.addcmul, FLOATS, triples, updates(), cancelling),
    Op("addcdiv", torch.addcdiv, FLOATS, triples, updates(), cancelling),
]
