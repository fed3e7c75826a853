"""Rows of the scatters. On a CPU, PyTorch too lets the last of repeated indices win."""

import torch

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import ALL, FLOATS, INF, INTEGERS, NAN, VIEWS, Input, below, given, small
from tests.ops.rows import Op, call
from tests.ops.samples.index import ROWS, TABLE, bad_indices, ids


def scatter_basic(dtype):
    yield call(Input((5, ROWS), dtype), 1, ids(5, 23), Input((5, 23), dtype))


def scatters():
    """Those that suit `scatter_add` too."""
    source = Input((40, 32))
    yield from (call(Input((ROWS, 32), layout=how), 0, ids(40, 30), source) for how in VIEWS)
    yield from (call(TABLE, 0, ids(40, 32, layout=how), source) for how in VIEWS)
    yield from (call(TABLE, 1, ids(ROWS, 9), Input((ROWS, 9), layout=how)) for how in VIEWS)
    for dtype in ("float32", "bfloat16", "int8"):
        rows = ids(2, 40, 32, dtype="int32", layout="broadcast_last")
        yield call(Input((3, ROWS, 32), dtype), -2, rows, Input((3, 41, 32), dtype))
    for rows, columns, entries in [(900, 19, 3), (3, 20_001, 5000), (2, 3, 9000), (1, 3, 33_000)]:
        index = Input((rows, entries), "int64", below(columns))
        yield call(Input((rows, columns)), 1, index, Input((rows, entries)))
    yield call(Input(()), 0, given(0, "int64"), Input(()))
    yield call(TABLE, 0, ids(0), TABLE)
    yield call(given([1, INF, 3]), 0, given([1, 2, 0], "int64"), given([-INF, NAN, INF]))
    for sample, *why in bad_indices(lambda index: [TABLE, 0, index, Input((40, 40))]):
        yield sample.refused(*why)
    outside = call(Input((1, 4)), 1, given([[0, 4]], "int64"), Input((1, 2)))
    yield outside.refused("index 4 is outside", IndexOutOfRangeError)
    yield call(Input((0, 4)), 0, ids(1, 4), Input((1, 4))).refused("empty", IndexOutOfRangeError)
    yield call(TABLE, 0, ids(3, 4), Input((2, 4))).refused("does not lie within src")
    yield call(TABLE, 0, ids(3, 4), Input((3, 4), "float64")).refused("src is float64")


def scattered_numbers():
    yield call(TABLE, 1, ids(ROWS, 5), 2.5)
    yield call(Input((ROWS, 32), "int8"), 0, ids(5, 32, layout="broadcast_last"), -7)
    yield call(Input((ROWS, 32), "int8"), 0, ids(1, 1), 300).refused("does not fit")


def index_add_basic(dtype):
    yield call(Input((ROWS, 32), dtype), 0, ids(40), Input((40, 32), dtype), alpha=3)


def index_additions():
    source = Input((40, 32))
    yield from (call(Input((ROWS, 32), layout=how), 0, ids(40), source) for how in VIEWS)
    yield from (call(TABLE, 0, ids(40), Input((40, 32), layout=how), alpha=-0.5) for how in VIEWS)
    yield call(TABLE, -1, ids(50, dtype="int32", layout="flipped"), Input((ROWS, 50)))
    yield call(Input((3, ROWS, 7)), 1, ids(9), Input((3, 9, 7)))
    yield call(TABLE, 0, ids(), Input((1, 32)))
    yield call(TABLE, 0, ids(0), Input((0, 32)))
    yield call(Input(()), 0, given([0], "int64"), Input(()))
    # In halves, these sums would stop growing.
    many = Input((3000, 32), "bfloat16", lambda rng, shape, dtype: abs(small(rng, shape, dtype)))
    yield call(Input((ROWS, 32), "bfloat16"), 0, ids(3000), many)
    for index in (ROWS, -1):
        sample = call(TABLE, 0, given([0, index], "int64"), Input((2, 32)))
        yield sample.refused(f"index {index} is outside", IndexOutOfRangeError)
    yield call(TABLE, 0, ids(2, 2), Input((4, 32))).refused("vector")
    yield call(TABLE, 0, ids(3), source).refused("source has shape")
    yield call(TABLE, 0, ids(3), Input((3, 32), "float16")).refused("source is float16")
    whole = Input((ROWS,), "int32")
    yield call(whole, 0, ids(ROWS), whole, alpha=0.5).raises("alpha cannot be 0.5")


def magnitudes(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.abs() if is_float else value


def summing(reference):
    """The error of a sum in any order, by the sum of the magnitudes."""

    def error(eps, expected, /, *args, **kwargs):
        scales = {name: abs(value) for name, value in kwargs.items()}
        return 8 * eps.computed * reference(*map(magnitudes, args), **scales)

    return error


NUMBERS = FLOATS + INTEGERS
OPS = [
    Op("scatter", torch.scatter, ALL, scatter_basic, [*scatters(), *scattered_numbers()]),
    Op(
        "scatter_add",
        torch.scatter_add,
        NUMBERS,
        scatter_basic,
        scatters(),
        summing(torch.scatter_add),
        has_atomics=True,
    ),
    Op(
        "index_add",
        torch.index_add,
        NUMBERS,
        index_add_basic,
        index_additions(),
        summing(torch.index_add),
        has_atomics=True,
    ),
]
