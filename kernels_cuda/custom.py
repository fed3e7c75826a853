"""Plans the ops that users define from CUDA C++."""

import math

from baracuda_protocol.custom import Expression, SourceOp
from baracuda_protocol.layout import ALIGNMENT
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import TensorMap
from kernels_cuda.elementwise import inputs_of
from kernels_cuda.geometry import ceil_div, three_dimensional
from kernels_cuda.map import copy_into, dense, map_into
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.tensor_maps import is_mappable


@planner.register
def _expression(request: Expression, builder: Builder) -> None:
    parameters = ", ".join(f"T {name}" for name in request.operands())
    functor = (
        f"struct Expression {{ template <class T> auto operator()({parameters}) const {{ return (\n"
        f'#line 1 "expression"\n{request.text}\n); }} }};\n#line 1 "generated"\n'
    )
    (out,) = builder.results
    map_into(builder, out, "Expression", inputs_of(request, builder), preamble=functor)


@planner.register
def _source_op(request: SourceOp, builder: Builder) -> None:
    arguments = [_argument(request, builder, name) for name in vars(request)]
    block, rule = three_dimensional(request.threads, "block"), type(request).grid_rule
    threads = builder.results[0].layout.size
    grid = rule(*request.tensors()) if rule else ceil_div(threads, max(math.prod(block), 1))
    builder.launch_source(
        request.text,
        request.op_name(),
        [*arguments, *builder.results],
        grid=grid,
        block=block,
        shared=request.shared_bytes,
    )


def _argument(request: SourceOp, builder: Builder, name: str) -> Buffer | TensorMap | Constant:
    if not isinstance(value := getattr(request, name), Operand):
        return builder.scalar(name, request.declared[name])
    if (wanted := request.tensor_maps.get(name)) is None:
        return dense(builder, builder.tensor(value))
    options = {key: one for key, one in vars(wanted).items() if key != "dtype"}
    return builder.tensor_map(_mappable(builder, builder.tensor(value)), **options)


def _mappable(builder: Builder, source: Buffer) -> Buffer:
    """The buffer if its strides suit TMA, or else a copy that has gaps after its rows."""
    if is_mappable(source.layout) or not (source.layout.ndim and source.layout.size):
        return source
    *outer, columns = source.layout.shape
    unit = ALIGNMENT // source.dtype.itemsize
    room = builder.scratch((*outer, ceil_div(columns, unit) * unit), source.dtype)
    copy = room.view(room.layout.narrow(len(outer), 0, columns))
    copy_into(builder, copy, source)
    return copy
