"""Plans the ops that users define from CUDA C++."""

import math

from baracuda_protocol.custom import Expression, SourceOp
from baracuda_protocol.operand import Operand
from kernels_cuda.elementwise import inputs_of
from kernels_cuda.geometry import ceil_div, three_dimensional
from kernels_cuda.map import dense, map_into
from kernels_cuda.plan import Builder, planner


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
    arguments = [
        dense(builder, builder.tensor(value))
        if isinstance(value, Operand)
        else builder.scalar(name, request.declared[name])
        for name, value in vars(request).items()
    ]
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
