"""Fused ops are planned as single kernels, which compile. None of this needs a GPU."""

import pytest

from baracuda_protocol import LayerNorm, Layout, Mean, Operand, RmsNorm, Softmax, Sum
from baracuda_protocol.dtypes import named
from baracuda_protocol.fused import Argument, Fused, FusedWrite, Step
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from kernels_cuda.planning import plan

SHAPE = (6, 32, 256)


def dense(shape=SHAPE, dtype="bfloat16"):
    return Layout.dense(shape, named(dtype))


def step(function, dtype, *sources):
    """A source is converted to the step's dtype, unless it is a pair that names another."""
    pairs = [source if isinstance(source, tuple) else (source, dtype) for source in sources]
    return Step(function, tuple(Argument(one, named(to)) for one, to in pairs), named(dtype))


def fused(fields, steps, shape=SHAPE, read=None, kind=Fused):
    """`read` makes the reader from the value. Fields are numbers or layouts, tensors first."""
    operands = {
        name: Operand(one.broadcast_to(shape), slot) if isinstance(one, Layout) else one
        for slot, (name, one) in enumerate(fields.items())
    }
    value = Layout.dense(shape, steps[-1].dtype)
    return kind(operands, steps, value, read and read(Operand(value, None)))


def mixed(read=None, shape=SHAPE, kind=Fused, **more):
    """Packed, repeated and scattered tensors of three dtypes, one of them read as two."""
    fields = {
        "x": dense(shape),
        "column": dense((*shape[:-1], 1), "float32"),
        "mask": dense((2 * shape[-1],), "bool").narrow(0, 1, shape[-1], 2),
    }
    steps = [
        step("Mul", "float32", "x", "column"),
        step("Tanh", "bfloat16", "x"),
        step("Add", "float32", 0, 1, "alpha"),
        step("Where", "float32", ("mask", "bool"), 2, "fill"),
        step("Identity", "bfloat16", (3, "float32")),
    ]
    return fused(fields | more | {"alpha": 1, "fill": 0.5}, steps, shape, read, kind)


def number(read=None):
    return fused(
        {"n": 3}, [step("Identity", "float8_e4m3fn" if read is None else "int32", "n")], read=read
    )


def largest():
    """As many steps, tensors, numbers and dimensions as there can be."""
    shape = (2,) * 8
    fields = {f"t{i}": dense(shape, "float32").swap(i % 7, 7) for i in range(16)}
    steps = [step("Add", "float32", i - 1 if i else "t0", f"t{i % 16}", f"n{i}") for i in range(64)]
    return fused(fields | {f"n{i}": 1.5 for i in range(64)}, steps, shape, lambda x: Sum(x, 3))


ROW = Operand(dense(SHAPE[-1:]), 3)
# Each request, and the skeletons of its launches.
CASES = {
    "map": (mixed(), "Map"),
    "map of a ragged shape": (mixed(shape=(7, 111)), "Map"),
    "write": (mixed(kind=FusedWrite), "Map"),
    "map of a number": (number(), "Map"),
    "sum of a number": (number(lambda x: Sum(x, 1)), "Reduce"),
    "sum along": (mixed(lambda x: Sum(x, -1, dtype="float64")), "Reduce"),
    "mean across": (mixed(lambda x: Mean(x, 0)), "Reduce"),
    "split sum": (mixed(Sum, (4096, 1024)), "Reduce Reduce"),
    "softmax": (mixed(lambda x: Softmax(x, -1)), "Rows"),
    "softmax across": (mixed(lambda x: Softmax(x, 0, dtype="float32")), "Rows"),
    "softmax of long columns": (mixed(lambda x: Softmax(x, 1)), "Map Reduce Map"),
    "wide softmax": (mixed(lambda x: Softmax(x, -1), (2, 40_000)), "Rows"),
    "layer norm": (mixed(lambda x: LayerNorm(x, 256, ROW, ROW), row=ROW.layout), "Rows"),
    "layer norm of uneven rows": (mixed(lambda x: LayerNorm(x, SHAPE[1:])), "Map Rows"),
    "rms norm": (mixed(lambda x: RmsNorm(x, 256, ROW), row=ROW.layout), "Rows"),
    "largest": (largest(), "Reduce"),
}


def kernels_of(request):
    return plan(request, request.infer()).kernels()


@pytest.mark.parametrize(("request_", "skeletons"), CASES.values(), ids=CASES)
def test_the_steps_run_inside_the_first_kernel(request_, skeletons):
    kernels = kernels_of(request_)
    assert [kernel.name.split("_")[0] for kernel in kernels] == skeletons.split()
    assert f"_Fused_{request_.steps[0].function}_" in kernels[0].name
    assert 8 * kernels[0].words < 4096


def test_each_tensor_is_read_once_and_as_its_layout_allows():
    (kernel,) = kernels_of(mixed())
    assert [kernel.struct.count(way) for way in ("Packed", "Repeated", "Scattered")] == [1, 1, 1]


@pytest.mark.timeout(300)
def test_they_compile_in_one_program():
    kernels = [kernel for request, _ in CASES.values() for kernel in kernels_of(request)]
    cubin = Compiler("sm_90").compile(source_of(kernels))
    assert all(kernel.name.encode() in cubin for kernel in kernels)
