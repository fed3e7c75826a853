"""Rows of the ops that make one tensor of several."""

import torch
from pydantic import ValidationError

from tests.ops.inputs import ALL, VIEWS, WIDTHS, Input
from tests.ops.rows import Op, call

X = Input((5, 24))


def cat_basic(dtype):
    yield call([Input((3, width), dtype) for width in (37, 1, 64)], 1)


def cats():
    yield from (call([Input((5, 24), layout=layout), X], 1) for layout in VIEWS)
    yield from (call([X, Input((2, 24), layout=layout)]) for layout in VIEWS)
    yield call([Input((width,)) for width in WIDTHS])
    yield call([Input((2, rows, 3), layout="transposed") for rows in (4, 0, 7)], dim=-2)
    yield from (call([Input((3, 1 + i % 5)) for i in range(count)], 1) for count in (16, 17, 200))
    yield from (call(tensors) for tensors in ([X], [Input((0,)), X], [Input((0, 3))] * 2))
    yield call([Input((0,))] * 2, 3)
    yield call([Input((256, 256), layout="transposed"), Input((256, 3))], 1)
    yield call([X, Input((1, 24), "bfloat16")])
    yield call([X, Input((5, 23))]).refused("may differ only in dim 0")
    yield call([X, Input((24,))], 1).refused("may differ only in dim 1")
    yield call([X, X], 2).refused("dim 2")
    yield call([Input(())] * 2).refused("use `stack`")
    yield call([]).refused("1 to 2000 tensors, not 0", ValidationError)
    yield call([X, 1.0]).refused("only Tensors, not float", ValidationError)
    yield call(X).refused("a list or a tuple", ValidationError)


def stack_basic(dtype):
    yield call([Input((3, 37), dtype)] * 3, 1)


def stacks():
    yield from (call([Input((5, 24), layout=layout), X], -1) for layout in VIEWS)
    yield from (call([Input(shape)] * 2) for shape in [(), (0,), (3, 0), (4097,)])
    yield from (call([Input((2, 7))] * 40, dim=dim) for dim in (0, 1))
    yield call([Input((5, 24), "bfloat16"), X])
    yield call([X, Input((24, 5))]).refused("differ")
    yield call([X, X], 3).refused("dim 3")
    yield call([Input((1,) * 8)]).raises("more than 8 dimensions")


OPS = [
    Op("cat", torch.cat, ALL, cat_basic, cats()),
    Op("stack", torch.stack, ALL, stack_basic, stacks()),
]
