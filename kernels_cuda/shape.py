"""Plans the ops that make or copy a tensor."""

from baracuda_protocol import Arange, Empty, Eye, Full, Linspace, Ones, Zeros, dtypes
from baracuda_protocol.layout import Layout
from baracuda_protocol.shape import Copying
from kernels_cuda.map import copy_into, fill, map_into
from kernels_cuda.plan import Builder, Constant, planner
from kernels_cuda.pooling_copies import copy_by_planes, suits_planes
from kernels_cuda.source import Input, Position

planner.register(Empty, lambda request, builder: None)
planner.register(Zeros, lambda request, builder: fill(builder, builder.results[0], 0))
planner.register(Ones, lambda request, builder: fill(builder, builder.results[0], 1))


@planner.register
def _full(request: Full, builder: Builder) -> None:
    (out,) = builder.results
    map_into(builder, out, "Identity", [builder.scalar("fill_value", out.dtype)])


@planner.register
def _eye(request: Eye, builder: Builder) -> None:
    map_into(builder, builder.results[0], "IsZero", [Position((1, -1))], header="shape.cuh")


@planner.register
def _arange(request: Arange, builder: Builder) -> None:
    exact = dtypes.named("int64" if request.is_integral else "float64")
    start, step = builder.scalar("start", exact), builder.scalar("step", exact)
    inputs: list[Input] = [Position((1,)), start, step]
    map_into(builder, builder.results[0], "Arange", inputs, header="shape.cuh")


@planner.register
def _linspace(request: Linspace, builder: Builder) -> None:
    start, end = (builder.scalar(name, dtypes.named("float64")) for name in ("start", "end"))
    steps = Constant.of(request.steps, dtypes.named("int64"))
    inputs: list[Input] = [Position((1,)), start, end, steps]
    map_into(builder, builder.results[0], "Linspace", inputs, header="shape.cuh")


@planner.register
def _copy(request: Copying, builder: Builder) -> None:
    source, (out,) = builder.tensor(request.input), builder.results
    unshaped = out.view(Layout.dense(request.input.shape, out.dtype))
    copy = copy_by_planes if suits_planes(unshaped, source) else copy_into
    copy(builder, unshaped, source)
