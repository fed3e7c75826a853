"""Makes the rows of elementwise ops, so that a unary or binary one takes a line."""

import numpy as np

from baracuda_protocol.dtypes import named
from tests.ops.inputs import (
    FLOATS,
    HALVES,
    INF,
    INTEGERS,
    NAN,
    Input,
    given,
    small,
    varied,
)
from tests.ops.rows import Op, call, roundings

# Whole vectors and then a tail, in any dtype. Samples that share it can share a kernel.
SHAPE = (7, 111)
SPECIALS = (NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 20.0, -20.0)
ORDERED = FLOATS + INTEGERS
FEW_ROUNDINGS = roundings(8)


def specials(rng, shape, dtype):
    return np.resize(SPECIALS, shape)


def specials_crossed(rng, shape, dtype):
    """Beside `specials`, this gives every pair of them."""
    return np.resize(np.repeat(SPECIALS, len(SPECIALS)), shape)


def cancellation(eps, expected, *operands, alpha=1, **kwargs):
    """The error of a sum of terms as large as the operands."""
    return 4 * eps.computed * max(abs(alpha), 1) * sum(abs(1.0 * x) for x in operands)


def saturating():
    """Far out, where a power overflows, and on both sides of where small values pass unchanged."""
    values = [sign * x for x in (1e-30, 1e-4, 0.0155, 0.0157, 9, 80, 200, 6e4) for sign in (1, -1)]
    return [call(given(values, dtype)) for dtype in FLOATS]


def halves_in_order(rng, shape, dtype):
    with np.errstate(invalid="ignore"):  # Signalling NaNs are made quiet.
        return np.arange(2**16, dtype=np.uint16).view(named(dtype)).astype(np.float32) * 1


def every_half(**kwargs):
    """For a function that has a cheaper form for halves."""
    return [call(Input((2**16,), dtype, halves_in_order), **kwargs) for dtype in HALVES]


def from_integers():
    return [call(Input(SHAPE, dtype, small)) for dtype in ("int32", "bool")]


def unary(name, reference, dtypes=FLOATS, fill=varied, extra=(), error=FEW_ROUNDINGS, **kwargs):
    """Shapes and layouts are the skeleton's concern, so `neg` and `add` try them for all."""

    def basic(dtype):
        yield call(Input(SHAPE, dtype, fill), **kwargs)
        if dtype in FLOATS:
            yield call(Input(SHAPE, dtype, specials), **kwargs)

    common = [
        call(Input((), dtypes[0], fill), **kwargs),
        call(Input(SHAPE, "float8_e5m2"), **kwargs).raises("float8_e5m2"),
    ]
    return Op(name, reference, dtypes, basic, [*common, *extra], error)


def binary(name, reference, dtypes=FLOATS, fills=(varied, varied), extra=(), error=FEW_ROUNDINGS):
    def pair(left, right, dtype=dtypes[0]):
        return call(Input(left, dtype, fills[0]), Input(right, dtype, fills[1]))

    def basic(dtype):
        yield pair(SHAPE, SHAPE, dtype)
        if dtype in FLOATS:
            yield call(Input(SHAPE, dtype, specials), Input(SHAPE, dtype, specials_crossed))

    common = [
        pair((), ()),
        pair((3,), (4,)).refused("do not broadcast"),
        pair(SHAPE, SHAPE, "float8_e5m2").raises("float8_e5m2"),
    ]
    return Op(name, reference, dtypes, basic, [*common, *extra], error)
