"""Rows of the ops that copy one tensor's elements to other places."""

import torch
from pydantic import ValidationError
from torch.nn import functional

from tests.ops.inputs import ALL, INF, NUMBERS, VIEWS, WIDTHS, Input
from tests.ops.rows import Op, call

X, SCALAR, EMPTY = Input((5, 24)), Input(()), Input((3, 0, 2))
ACROSS = Input((256, 257), layout="transposed")
IMAGE = Input((2, 5, 24))


def move(name, reference, arguments, extra, shape=(7, 37), dtypes=ALL):
    """The row of an op that is tried with `arguments` in every dtype and layout."""

    def basic(dtype):
        yield call(Input(shape, dtype), *arguments)

    layouts = [call(Input((7, 37), layout=layout), *arguments) for layout in VIEWS]
    return Op(name, reference, dtypes, basic, [*layouts, *extra])


def repeats():
    yield from (call(X, counts) for counts in [(1, 1), (2, 3), (2, 1, 1), (0, 2)])
    yield from (call(Input((7, 37), layout=layout), (2, 3)) for layout in VIEWS)
    yield from (call(Input((width,)), (5,)) for width in WIDTHS)
    yield from (call(SCALAR, ()), call(SCALAR, (2, 3)), call(EMPTY, (2, 2, 2)))
    yield call(Input((2,) * 5), (2,) * 5)
    yield call(X, (2,)).refused("for each dimension")
    yield call(X, (2, -1)).refused("not negative")
    yield call(X, (1,) * 9).raises("more than 8 dimensions")


def flips():
    yield from (call(X, dims) for dims in [(), (0,), (0, 1)])
    yield from (call(Input((2, width)), (1,)) for width in WIDTHS)
    yield from (call(SCALAR, (0,)), call(EMPTY, (0, 1)), call(ACROSS, (0,)))
    yield call(Input((2, 3, 2, 3, 9)), (0, 2, 4))
    yield call(X, (0, -2)).refused("twice")
    yield call(X, (2,)).refused("dim 2")


def rolls():
    yield from (call(X, shift) for shift in (0, 7, -1, 1000))
    yield from (call(X, *how) for how in [(2, 0), (24, 1), ((3, 4), (1, -1))])
    yield from (call(Input((2, width)), 5, 1) for width in WIDTHS)
    yield from (call(SCALAR, 1), call(EMPTY, 1, 1), call(Input((5, 24), layout="padded"), 9))
    yield call(X, (1, 2), 0).refused("do not match")
    yield call(X, (1, 2)).refused("do not match")
    yield call(X, 1, 2).refused("dim 2")
    yield call(SCALAR, 1, 0).refused("no dimensions")


def triangles():
    yield from (call(X, diagonal) for diagonal in (0, -3, 23, 2**40, -(2**40)))
    yield from (call(Input(shape)) for shape in [(3, 24, 5), (9, 1), (1, 9), (1, 1), (2, 4097)])
    yield from (call(EMPTY), call(ACROSS, diagonal=-1))
    yield call(Input((3,))).refused("must hold matrices")


def diagonals():
    yield from (call(X, offset) for offset in (0, -3))
    yield from (call(X, 1, *dims) for dims in [(2, 1), (0, 1), (0, 2), (2, 0)])
    yield from (call(Input((width,))) for width in (0, 1, 111))
    yield call(Input((3, 0)), offset=2)
    yield call(X, 0, 1, -2).refused("twice")
    yield call(X, 0, 0, 3).refused("dim 3")
    yield call(SCALAR).refused("no dimensions")


def pads():
    for mode in ("constant", "reflect", "replicate", "circular"):
        for margins in [(9, 2, 0, 4), (0, 0, 3, 1), (-3, 5, 2, -1)]:
            yield call(IMAGE, margins, mode)
        yield call(Input((2, 5, 24), layout="stepped"), (1, 23, 4, 4), mode=mode)
    yield from (call(Input((2, width)), (1, 2)) for width in WIDTHS)
    yield from (call(X, (1, 1), value=value) for value in (None, -INF, 0.1, True))
    yield from (call(SCALAR, ()), call(EMPTY, (1, 0, 2, 1), value=7), call(X, (-24, 0)))
    yield from (call(X, (40, 40), "replicate"), call(X, (24, 24), "circular"))
    yield call(Input((3,), "int64"), (1, 1), value=2**40 + 1)
    yield call(X, (1, 1, 1)).refused("must be pairs")
    yield call(X, (1,) * 6).refused("must be pairs")
    yield call(X, (-20, -5)).refused("cuts off more")
    yield call(X, (24, 0), "reflect").refused("cannot add 24")
    yield call(X, (0, 25), "circular").refused("cannot add 25")
    yield call(Input((2, 0)), (1, 1), "replicate").refused("cannot add 1")
    yield call(X, (1, 1), "reflect", 1.0).refused("takes no value")
    yield call(X, (1, 1), "edge").refused("should be 'constant'", ValidationError)
    yield call(Input((3,), "int8"), (1, 1), value=128).refused("does not fit")


OPS = [
    move("repeat", torch.Tensor.repeat, [(3, 1)], repeats()),
    move("flip", torch.flip, [(-1,)], flips()),
    move("roll", torch.roll, [(2, -11), (0, 1)], rolls()),
    move("tril", torch.tril, [19], triangles()),
    move("triu", torch.triu, [2], triangles()),
    move("diag_embed", torch.diag_embed, [2], diagonals(), shape=(19,)),
    move("pad", functional.pad, [(3, 20, 1, 2), "constant", 3], pads(), dtypes=NUMBERS),
]
