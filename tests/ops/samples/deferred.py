"""Rows of the ops whose result has a shape that depends on the data."""

import numpy as np
import torch
from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import (
    BOOL,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    VIEWS,
    WIDTHS,
    Input,
    below,
    given,
    small,
)
from tests.ops.rows import Op, call

SPECIAL = given([0.0, -0.0, NAN, NAN, INF, INF, 1e-40, 0.0])
KEYS = Input((111,), "int64", below(19))


def sparse(rng, shape, dtype):
    return small(rng, shape, dtype) * (rng.random(shape) < 0.3)


def nonzero_basic(dtype):
    yield call(Input((7, 111), dtype, sparse))


def nonzeros():
    yield from (call(Input((5, 24), fill=sparse, layout=layout)) for layout in VIEWS)
    yield from (call(Input((width,), fill=sparse)) for width in (*WIDTHS, 8192, 30_011))
    for x in (given(0), given(2), Input((3, 0)), Input((3, 4, 5), fill=sparse)):
        yield from (call(x), call(x, as_tuple=True))
    yield from (call(SPECIAL), call(given(np.zeros((2, 9000)))), call(Input((2, 9000))))
    yield call(Input((3,), "float8_e5m2")).raises("input is float8_e5m2")


def runs(rng, shape, dtype):
    return rng.integers(0, 4, shape) // 3


def unique_basic(dtype):
    yield call(Input((7, 111), dtype, runs), True, True)


def uniques():
    yield from (call(Input((5, 24), fill=runs, layout=layout)) for layout in VIEWS)
    for x in (Input((30_011,), fill=runs), SPECIAL, given(2), Input((0,))):
        yield from (call(x, return_inverse=True), call(x, return_counts=True))
    yield from (call(x, True, True) for x in (given(np.ones(20_000)), Input((8192,))))
    yield from (call(Input((40, 2), fill=runs), True, True, dim) for dim in (0, -1))
    yield from (call(Input(shape, fill=runs), dim=-2) for shape in [(2, 50, 1), (0, 3)])
    yield call(Input((111,), fill=runs), dim=0)
    yield call(Input((3, 0)), dim=0).refused("are empty")
    yield call(Input((3, 2)), dim=2).refused("dim 2")
    yield call(given(2), dim=0).refused("no dimensions")
    yield call(Input((3,), "complex64")).raises("input is complex64")


def one_hot(x, num_classes=-1):
    """PyTorch takes only int64."""
    return functional.one_hot(x if x.is_floating_point() else x.long(), num_classes)


def one_hot_basic(dtype):
    yield from (call(Input((3, 11), dtype, below(19)), *classes) for classes in [(19,), ()])


def one_hots():
    yield from (call(Input((5, 24), "int64", below(3), layout), 4) for layout in VIEWS)
    yield from (call(Input((9,), "int64", below(width)), width) for width in WIDTHS)
    yield from (call(given(2, "int64")), call(Input((0, 3), "int64"), num_classes=5))
    yield call(Input((5000,), "int64", below(3)))
    for value in (19, -1, 2**32):
        sample = call(given([0, value], "int64"), 19)
        yield sample.refused(f"class {value} is outside the 19", IndexOutOfRangeError)
    yield call(given([3, -2], "int32")).refused("value -2 is outside", IndexOutOfRangeError)
    yield call(Input((0,), "int64")).refused("needs num_classes")
    yield call(KEYS, 0).refused("num_classes is 0")
    yield call(Input((3,)), 4).refused("input is float32")


def bincount_basic(dtype):
    yield call(Input((1111,), dtype, below(100)))


def bincounts():
    """The weights are whole, so that the order of adding them does not matter."""
    yield from (call(Input((111,), "int64", below(19), how)) for how in ("offset", "stepped"))
    yield from (call(Input((30_011,), "int64", below(bins))) for bins in (1, 5000, 70_000))
    yield from (call(KEYS, minlength=length) for length in (3, 50))
    yield from (call(Input((0,), "int64"), minlength=length) for length in (0, 4))
    yield from (call(KEYS, Input((111,), x, small)) for x in ("float32", "float64", "bfloat16"))
    yield call(Input((999,), "int64", below(20_000)), Input((999,), "float32", small, "flipped"))
    yield call(given([3, -2], "int8")).refused("value -2 is outside", IndexOutOfRangeError)
    yield call(given([2**32], "int64")).raises(f"value {2**32} is outside", IndexOutOfRangeError)
    yield call(Input((2, 2), "int64", below(3))).refused("must be a vector")
    yield call(KEYS, Input((3,))).refused("weights has shape")
    yield call(KEYS, minlength=-1).refused("negative")
    yield call(Input((3,))).refused("input is float32")


def always(sample):
    return True


def lacks_classes(sample):
    return len(sample.args) + len(sample.kwargs) == 1


OPS = [
    Op(
        "nonzero",
        torch.nonzero,
        FLOATS + INTEGERS + BOOL,
        nonzero_basic,
        nonzeros(),
        is_awaited=always,
    ),
    Op(
        "unique_consecutive",
        torch.unique_consecutive,
        FLOATS + INTEGERS,
        unique_basic,
        uniques(),
        is_awaited=always,
    ),
    Op("one_hot", one_hot, INTEGERS, one_hot_basic, one_hots(), is_awaited=lacks_classes),
    Op("bincount", torch.bincount, INTEGERS, bincount_basic, bincounts(), is_awaited=always),
]
