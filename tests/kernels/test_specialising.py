"""A kernel serves a class of shapes, so a stream of new shapes soon stops compiling."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import pytest

import baracuda_protocol as messages
from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops
from baracuda_protocol import Layout, Operand
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.views import View
from kernels_cuda import planning
from tests.kernels.planned import Planner
from tests.ops.inputs import Input
from tests.ops.table import OPS

SHAPES = 200
MAX_KERNELS = 12
MAX_ELEMENTS = 2**28
LIBRARY_FAMILIES = ("blas", "solver", "fft", "attention")
POINTWISE = ("gelu", "add", "where", "cast")
"""They stand for the rest, which share their planner."""
COMPOSED_FAMILIES = ("loss", "vision")
"""Their kernels are those of other ops, do not depend on sizes, or are planned as these are."""
PLANES = ("adaptive_max_pool2d", "lp_pool2d", "interpolate", "grid_sample")


def is_tried(name):
    message = getattr(getattr(ops, name, None), "message", None)
    if message is None or issubclass(message, View):
        return False
    if message.family in LIBRARY_FAMILIES + COMPOSED_FAMILIES:
        return name in PLANES
    return name in POINTWISE or not issubclass(message, Pointwise)


def resized(value, sizes):
    """Sizes that were equal stay so, whether they are in a tensor's shape or in an argument."""
    if isinstance(value, Input):
        return replace(value, shape=resized(value.shape, sizes))
    if isinstance(value, tuple | list):
        return type(value)(resized(item, sizes) for item in value)
    return sizes.get(value, value) if type(value) is int else value


def variations(sample):
    """Its sizes are drawn anew, evenly over their logarithms."""
    rng = np.random.default_rng(0)
    old = sorted({size for one in sample.inputs() for size in one.shape if size > 2})
    most = min(16, math.log2(MAX_ELEMENTS) / max(len(one.shape) for one in sample.inputs()))
    for _ in range(5 * SHAPES):
        new = (2 ** rng.uniform(1.6, most, len(old))).astype(int).tolist()
        sizes = dict(zip(old, new, strict=True))
        kwargs = {name: resized(value, sizes) for name, value in sample.kwargs.items()}
        yield replace(sample, args=resized(sample.args, sizes), kwargs=kwargs)


@pytest.mark.parametrize("name", [*filter(is_tried, OPS)])
def test_200_shapes_need_at_most_a_dozen_kernels(name):
    planner, taken = Planner(is_hopper=True), set()
    for sample in variations(OPS[name].samples()[0]):
        # Some sizes do not suit the op's other arguments.
        with contextlib.suppress(InvalidRequestError, IndexOutOfRangeError):
            planner.take(sample)
            taken.add(str(sample))
        if len(taken) == SHAPES:
            break
    assert len(taken) > MAX_KERNELS, "too few sizes suit the first sample of this op"
    assert len(planner.kernels) <= MAX_KERNELS


VARYING = {
    "cat": lambda x: messages.Cat([x.over(i) for i in range(x.shape[0] % 30 + 1)], -1),
    "stack": lambda x: messages.Stack([x, x.over(1)], x.shape[0] % 3),
    "flip": lambda x: messages.Flip(x, (x.shape[0] % 2,)),
    "roll": lambda x: messages.Roll(x, (3,), (x.shape[0] % 2,)),
    "pad": lambda x: messages.Pad(x, (1, x.shape[0] % 5)),
    "topk": lambda x: messages.Topk(x, min(x.shape[1], 3 ** (x.shape[0] % 12))),
    "sort": messages.Sort,
    "sparsemax": messages.Sparsemax,
}
"""Ops whose kernels could also depend on their other arguments, or on very long rows."""


@pytest.mark.parametrize("name", VARYING)
def test_other_arguments_and_longer_rows_fit_in_that_dozen(name):
    rng, kernels = np.random.default_rng(0), set()
    for shape in (2 ** rng.uniform(0, (12, 20), (SHAPES, 2))).astype(int).tolist():
        request = VARYING[name](Operand(Layout.dense(shape, np.dtype("float32")), 0))
        kernels.update(planning.plan(request, request.infer()).kernels())
    assert len(kernels) <= MAX_KERNELS
