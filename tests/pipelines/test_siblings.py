"""Small linear layers of one input share a launch."""

import numpy as np
import pytest

from baracuda_actor import ops
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.passes import optimise
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from tests.pipelines.support import spec, traced
from tests.pipelines.test_passes import names

SHAPES = [(3, 7, 72), (111, 72), (111,)]


def three(x, w, b):
    return ops.linear(x, w, b), ops.linear(x, w[:19]), ops.linear(x, w[::2], b[:56])


def input_written(x, w, b):
    first = ops.linear(x, w)
    x += 1
    return first, ops.linear(x, w[1:]), ops.linear(x, w[2:])


def weight_written(x, w, b):
    first = ops.linear(x, w)
    w += 1
    return first, ops.linear(x, w)


CASES = [
    (three, [3]),
    (input_written, [1, 2]),
    (weight_written, [1, 1]),
    (lambda x, w, b: (ops.linear(x, w), ops.linear(x, w * 2)), [1, 1]),
    (lambda x, w, b: (ops.linear(x, w), ops.linear(x[1:], w)), [1, 1]),
    (lambda x, w, b: (ops.linear(x, w), ops.linear(x, w, activation="gelu")), [1, 1]),
    (lambda x, w, b: [ops.linear(x, w[n:]) for n in range(5)], [1] * 5),
]


def optimised(function, dtype="float16"):
    return optimise(traced(function, *(spec(*shape, dtype=dtype) for shape in SHAPES)))


def layers_in_each_launch(graph):
    return [name.count("linear") for name in names(graph) if "linear" in name]


@pytest.mark.parametrize(("function", "expected"), CASES)
def test_only_layers_that_can_run_together_do(function, expected):
    assert layers_in_each_launch(optimised(function)) == expected


def test_the_library_s_products_stay_apart():
    assert layers_in_each_launch(optimised(three, "float32")) == [1, 1, 1]


def test_they_are_one_kernel_that_compiles():
    (kernel,) = plan_of(optimised(three).nodes[0]).kernels()
    assert kernel.name.encode() in Compiler("sm_80").compile(source_of([kernel]))


@pytest.mark.parametrize("function", [function for function, _ in CASES])
async def test_the_results_are_those_of_the_ops_one_by_one(gpu, function):
    arrays = [np.random.default_rng(0).standard_normal(shape) for shape in SHAPES]
    ours, theirs = [[await gpu.upload(array, "float16") for array in arrays] for _ in range(2)]
    for result, expected in zip(gpu.pipeline(function)(*ours), function(*theirs), strict=True):
        np.testing.assert_array_equal(await result.numpy(), await expected.numpy())
