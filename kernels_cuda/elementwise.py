"""Plans the elementwise family: each op is its functor in the map skeleton."""

from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.operand import Operand
from kernels_cuda.map import Input, Rounded, map_into
from kernels_cuda.plan import Builder, planner


@planner.register
def _pointwise(request: Pointwise, builder: Builder) -> None:
    inputs = inputs_of(request, builder)
    map_into(builder, builder.results[0], request.function(), inputs, result=request.result_dtype())


def inputs_of(request: Pointwise, builder: Builder) -> list[Input]:
    return [
        Rounded(builder.tensor(value), request.operand_dtype(name))
        if isinstance(value, Operand)
        else builder.scalar(name, request.operand_dtype(name))
        for name, value in request.operands().items()
    ]
