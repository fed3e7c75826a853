"""Users' ops are planned for CUDA and compiled, which needs no GPU."""

import re

import pytest

import baracuda_actor as ba
from baracuda_protocol import Layout, Operand, dtypes
from kernels_cuda import Builder, planning
from kernels_cuda.compiler import Compiler
from tests.extending import kernels
from tests.extending.kernels import SCALE, scale_op


def tensor(*shape, dtype="float32", slot=0):
    return Operand(Layout.dense(shape, dtypes.named(dtype)), slot)


def plan(op, *arguments):
    request = op.message(*arguments)
    return planning.plan(request, request.infer())


@pytest.fixture(scope="module")
def symbols():
    """Compiles a call's kernels, and gives the names that the driver would be asked for."""
    compiler = Compiler("sm_90")

    def compile_all(op, *arguments):
        found = plan(op, *arguments).kernels()
        return [kernel.symbol(compiler.compile(kernel.source())).decode() for kernel in found]

    return compile_all


def test_each_kernel_compiles_and_is_found(symbols):
    assert symbols(kernels.echo, tensor(1), *kernels.NUMBERS.values()) == ["echo"]
    assert symbols(kernels.flip, tensor(3, 5, dtype="int32"), 3, 5) == ["_Z4flipPKiiiPiPb"]
    assert symbols(kernels.reverse, tensor(4), 4) == ["_Z7reversePKfiPf"]
    assert symbols(kernels.scaled_tile, tensor(4), 2) == ["_Z5scalePKffiPf", "_Z4tilePKfxxPf"]


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "complex64"])
def test_an_expression_compiles(symbols, dtype):
    x, y = tensor(3, 8, dtype=dtype), tensor(8, dtype=dtype, slot=1)
    (name,) = symbols(kernels.lerp, x, y, 2)
    assert name.startswith("Map_Expression")


def test_expressions_of_one_shape_are_different_kernels(symbols):
    below = ba.elementwise("x < y", "x", "y", dtype="bool")
    assert symbols(kernels.above, tensor(4), 1) != symbols(below, tensor(4), 1)


def test_the_launch_follows_the_declaration():
    (call,) = plan(kernels.flip, tensor(11, 19, dtype="int32"), 11, 19).calls
    assert (call.grid, call.block, call.kernel.threads) == ((3, 3, 1), (8, 4, 1), 32)
    (call,) = plan(kernels.scale, tensor(257), 1.0, 257).calls
    assert (call.grid, call.block) == ((2, 1, 1), (256, 1, 1))


@pytest.mark.parametrize(
    "source",
    [
        'extern "C" ' + SCALE,
        "static " + SCALE,
        "\ufeff// Größe" + SCALE + "// no newline",
        "__global__ void scale_all() {}" + SCALE,
        "__global__ void scale(const volatile float*, const float, unsigned, volatile float*) {}",
        "__global__ void scale(const float4*, float, int, void*) {}",
    ],
)
def test_a_kernel_may_be_spelled_in_many_ways(symbols, source):
    (name,) = symbols(scale_op(source), tensor(4), 1.0, 4)
    assert re.search(r"^scale$|5scaleP", name)


@pytest.mark.parametrize(
    "parameters",
    [
        "float*, float, int",
        "float*, float, int, float*, int",
        "float*, double, int, float*",
        "float*, int, float, float*",
        "float*, float, long long, float*",
        "int*, float, int, float*",
        "float*, float, int, double*",
        "float*, float, int, Half*",
        "float, float, int, float*",
    ],
)
def test_a_kernel_that_does_not_match_its_declaration_is_refused(symbols, parameters):
    op = scale_op(f"struct Half {{ short bits; }}; __global__ void scale({parameters}) {{}}")
    wanted = "scale must take (float32*, float32, int32, float32*)"
    with pytest.raises(ba.CompileError, match=re.escape(wanted)):
        symbols(op, tensor(4), 1.0, 4)


def test_the_name_must_be_that_of_a_kernel(symbols):
    with pytest.raises(ba.CompileError, match='"other" is undefined'):
        symbols(scale_op(name="other"), tensor(4), 1.0, 4)
    with pytest.raises(ba.CompileError, match="not a __global__ function"):
        symbols(scale_op(SCALE.replace("__global__", "__device__")), tensor(4), 1.0, 4)


def test_a_compile_error_shows_the_line_as_it_was_written(symbols):
    with pytest.raises(ba.CompileError, match=r"scale\.cu\(4\).*\n.*out\[i\] = typo \* x\[i\]"):
        symbols(scale_op(SCALE.replace("by * x", "typo * x")), tensor(4), 1.0, 4)
    with pytest.raises(ba.CompileError, match=r"expression\(2\).*\n.*2 \* typo"):
        symbols(ba.elementwise("x +\n2 * typo", "x"), tensor(4))


@pytest.mark.parametrize(
    "changes",
    [
        {"block": 0},
        {"block": (64, 32)},
        {"block": (1, 1, 65)},
        {"block": 1.5},
        {"grid": lambda x: (1, 65_536)},
        {"grid": lambda x: -1},
        {"shared": -1},
    ],
)
def test_a_launch_that_cuda_would_refuse_is_not_planned(changes):
    with pytest.raises(ba.InvalidRequestError, match=r"cannot launch|sizes|shared"):
        plan(scale_op(**changes), tensor(4), 1.0, 4)


def test_a_planner_cannot_pass_a_number_that_the_kernel_would_misread():
    request = kernels.ScaledTile(tensor(4), 2, 0.5)
    builder = Builder(request, request.infer())
    for number in (builder.scalar("by", "int32"), builder.scalar("by", "float16"), 4):
        with pytest.raises(ba.InvalidRequestError, match=r"cannot take|no C type"):
            builder.launch_source("", "name", [number], grid=1)
    with pytest.raises(ba.InvalidRequestError, match="`Scalar`"):
        builder.scalar("times", "int32")
