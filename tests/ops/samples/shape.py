"""Rows of the shape family: views, copies and the ops that make a tensor."""

import torch
from pydantic import ValidationError

from tests.ops.inputs import ALL, FLOATS, INF, INTEGERS, NAN, NIBBLES, VIEWS, WIDTHS, Input
from tests.ops.rows import Op, call

SHAPE = (4, 1, 6, 5)
X, SCALAR, EMPTY = Input(SHAPE), Input(()), Input((3, 0, 2))


def view(name, reference, arguments, *extra):
    """The row of an op that is tried with `arguments` in every dtype and layout."""

    def basic(dtype):
        yield call(Input(SHAPE, dtype), *arguments)

    layouts = [call(Input(SHAPE, layout=layout), *arguments) for layout in VIEWS]
    return Op(name, reference, ALL, basic, [*layouts, *extra], may_alias=True)


def copies():
    for dtype in ("int8", "float16", "float32", "complex128"):
        yield from (call(Input((33, 65), dtype, layout=layout)) for layout in VIEWS)
    yield from (call(Input((width,), layout="stepped")) for width in WIDTHS)
    yield call(Input((2, 19, 3, 32), "bfloat16", layout="heads_inside"))
    yield call(Input((70_000, 2, 3), layout="transposed"))
    yield call(Input((2,) * 8, layout="batches_swapped"))
    yield call(SCALAR)
    yield call(EMPTY)
    yield call(3.0).raises("Tensor", ValidationError)


def copy(dtype):
    return [call(Input((7, 111), dtype, layout=layout)) for layout in ("dense", "transposed")]


def nibble_copies():
    return [call(Input((5, 7), "int4", layout=layout)) for layout in VIEWS]


def reshapes():
    for layout in ("dense", "transposed", "padded", "broadcast"):
        for shape in [(-1,), (2, 2, 3, 2, 5), (4, 30), (1, 4, 6, 1, 5, 1)]:
            yield call(Input(SHAPE, layout=layout), shape)
    yield call(SCALAR, (1, 1))
    yield call(Input((1, 1)), ())
    yield call(EMPTY, (0, 7))
    yield call(EMPTY, (-1, 6))
    yield call(X, (7, -1)).refused("cannot become")
    yield call(X, (-1, -1)).refused("cannot become")
    yield call(X, (-2, -60)).refused("cannot become")
    yield call(EMPTY, (0, -1)).refused("cannot become")
    yield call(X, (1,) * 8 + (120,)).raises("more than 8 dimensions")


VIEW_OPS = [
    view("reshape", torch.reshape, [(24, 5)], *reshapes()),
    view(
        "permute",
        torch.permute,
        [(2, 0, -1, 1)],
        call(SCALAR, ()),
        call(EMPTY, (2, 0, 1)),
        call(X, (0, 1, 2)).refused("do not cover"),
        call(X, (0, 1, 2, -2)).refused("twice"),
        call(X, (0, 1, 2, 4)).refused("dim 4"),
    ),
    view(
        "transpose",
        torch.transpose,
        [0, -1],
        call(X, 2, 2),
        call(SCALAR, 0, -1),
        call(EMPTY, 0, 1),
        call(X, 0, -5).refused("dim -5"),
    ),
    view(
        "squeeze",
        torch.squeeze,
        [],
        *(call(Input((1, 3, 1)), dim) for dim in (0, 1, -1, (0, 2), (0, 1), ())),
        call(SCALAR, 0),
        call(Input((1, 0))),
        call(X, 4).refused("dim 4"),
        call(X, (1, 1)).refused("twice"),
    ),
    view(
        "unsqueeze",
        torch.unsqueeze,
        [2],
        *(call(x, dim) for x in (X, SCALAR, EMPTY) for dim in (0, -1)),
        call(X, 5).refused("dim 5"),
        call(Input((1,) * 8), 0).raises("more than 8 dimensions"),
    ),
    view(
        "narrow",
        torch.narrow,
        [2, 1, 3],
        call(X, -1, -4, 3),
        call(X, 0, 4, 0),
        call(EMPTY, 0, 1, 2),
        call(X, 0, 2, 3).refused("size 4"),
        call(X, 0, -5, 1).refused("size 4"),
        call(X, 0, 1, -1).refused("length -1"),
        call(SCALAR, 0, 0, 1).refused("no dimensions"),
    ),
    view(
        "broadcast_to",
        torch.broadcast_to,
        [(2, 4, 3, 6, 5)],
        call(X, (-1, 2, -1, 5)),
        call(X, (4, 0, 6, 5)),
        call(SCALAR, (2, 3)),
        call(SCALAR, ()),
        call(X, (4, 1, 6, 6)).refused("does not broadcast"),
        call(X, (6, 5)).refused("does not broadcast"),
        call(X, (-1, *SHAPE)).refused("negative"),
    ),
    view(
        "diagonal",
        torch.diagonal,
        [1, -2, -1],
        *(call(Input((4, 6)), offset) for offset in (0, 3, -2, 6, -9)),
        call(X, -1, 3, 0),
        call(EMPTY),
        call(X, 0, 1, -3).refused("twice"),
        call(Input((3,))).refused("dim 1"),
    ),
    view(
        "split",
        torch.split,
        [4, 2],
        call(X, 1),
        call(X, 9),
        call(X, [2, 0, 3], -1),
        call(EMPTY, 2, 1),
        call(EMPTY, 2),
        call(X, 0).refused("cannot be split"),
        call(X, [1, 2]).refused("cannot be split"),
        call(X, [5, -1]).refused("cannot be split"),
        call(SCALAR, 1).refused("no dimensions"),
    ),
    view(
        "sliding_window",
        torch.Tensor.unfold,
        [2, 3, 2],
        call(Input((4097,)), 0, 111, 7),
        call(X, -1, 5, 1),
        call(X, 0, 1, 9),
        call(X, 0, 0, 1),
        call(SCALAR, 0, 1, 1),
        call(EMPTY, 0, 2, 1),
        call(X, 0, 5, 1).refused("size 5"),
        call(X, 0, 2, 0).refused("step 0"),
    ),
]


def constant(name, invariants=None):
    def basic(dtype):
        yield call((7, 111), dtype=dtype)

    extra = [
        *(call(width) for width in WIDTHS),
        call(2, 3, 4),
        call([2, 0]),
        call(()),
        call(2, -1).refused("negative"),
        call((1,) * 9).raises("more than 8 dimensions"),
        call(2.5).refused("integer", ValidationError),
        call(2, dtype="int4").raises("int4"),
    ]
    return Op(name, getattr(torch, name), ALL, basic, extra, invariants=invariants)


def fills():
    yield from (call((3,), value) for value in (True, 7, 2**62 + 1, 0.1, 1 - 2j, NAN, -INF))
    yield from (call(shape, 2.0) for shape in [(), (0, 2), (4097,)])
    yield call((3,), 0.1, dtype="float64")
    yield call((3,), 0.1, dtype="bfloat16")
    yield call((3,), -2.7, dtype="int32")
    yield call((3,), 2**32 - 1, dtype="int64")
    yield call((3,), 128, dtype="int8").refused("does not fit")
    yield call((3,), NAN, dtype="int32").refused("does not fit")
    yield call((3,), 1j, dtype="float32").refused("does not fit")


def identities():
    yield from (call(*size) for size in [(1,), (111,), (3, 4097), (9, 2), (0,), (3, 0)])
    yield call(-1).refused("negative")


def ranges():
    yield from (call(end) for end in (0, *WIDTHS, 2.5))
    yield from (call(*bounds) for bounds in [(3, 9), (9, -4, -3), (5, 5), (0, 1, 0.1), (-1.5, 4)])
    yield call(2**60, 2**60 + 5)
    yield call(1, -1, -0.01, dtype="float64")
    yield call(4097, dtype="bfloat16")
    yield call(-128, 128, dtype="int8")
    yield call(255, -1, -5, dtype="uint8")
    yield call(120, 129, dtype="int8").raises("128 does not fit")
    yield call(-1, 3, dtype="uint8").raises("-1 does not fit")
    yield call(0, 5, 0).refused("step 0")
    yield call(5, 0).refused("does not lead")
    yield call(0, INF).refused("does not lead")
    yield call(3, dtype="bool").refused("bool")


def spacings():
    yield from (call(-1, 2.5, steps) for steps in (0, 2, *WIDTHS))
    yield call(3, -3, 7)
    yield call(2, 2, 5)
    yield call(0.1, 0.7, 111, dtype="float64")
    yield call(-10, 10, 7, dtype="int32")
    yield call(0, 255, 4, dtype="uint8")
    yield call(0, 300, 4, dtype="uint8").refused("300 does not fit")
    yield call(0, INF, 4, dtype="int32").refused("inf does not fit")
    yield call(0, 1, -1).refused("negative")
    yield call(0, 1j, 3).raises("real")


def range_error(eps, expected, *args, **kwargs):
    return 4 * eps.computed * expected.abs().max() if expected.numel() else 0.0


def with_dtype(*args):
    return lambda dtype: [call(*args, dtype=dtype)]


def row_major_clone(x):
    return x.clone(memory_format=torch.contiguous_format)


OPS = [
    *VIEW_OPS,
    Op("clone", row_major_clone, ALL, copy, copies()),
    Op(
        "contiguous",
        torch.Tensor.contiguous,
        ALL + NIBBLES,
        copy,
        [*copies(), *nibble_copies()],
        may_alias=True,
    ),
    constant("empty", invariants=lambda values: []),
    constant("ones"),
    constant("zeros"),
    Op("full", torch.full, ALL, with_dtype((7, 111), 3), fills()),
    Op("eye", torch.eye, ALL, with_dtype(7, 19), identities()),
    Op("arange", torch.arange, FLOATS + INTEGERS, with_dtype(3, 120, 2), ranges(), range_error),
    Op(
        "linspace",
        torch.linspace,
        FLOATS + INTEGERS,
        with_dtype(2, 114, 65),
        spacings(),
        range_error,
    ),
]
