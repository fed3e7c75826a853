"""Plans the elementwise family: each op is its functor in the map skeleton."""

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.operand import Operand
from kernels_cuda.map import map_into
from kernels_cuda.plan import Builder, planner
from kernels_cuda.source import Input, Rounded

_COARSE = frozenset({"Exp", "Geglu", "Gelu", "GeluTanh", "Sigmoid", "Silu", "Swiglu", "Tanh"})


@planner.register
def _pointwise(request: Pointwise, builder: Builder) -> None:
    inputs, dtype = inputs_of(request, builder), request.result_dtype()
    functor = functor_of(request.function(), dtype)
    map_into(builder, builder.results[0], functor, inputs, result=dtype)


def functor_of(function: str, dtype: DType) -> str:
    """Some functions have a cheaper form for a result that is rounded to a half."""
    is_coarse = function in _COARSE and dtypes.name_of(dtype) in dtypes.HALVES
    return f"Coarse{function}" if is_coarse else function


def inputs_of(request: Pointwise, builder: Builder) -> list[Input]:
    return [
        Rounded(builder.tensor(value), request.operand_dtype(name))
        if isinstance(value, Operand)
        else builder.scalar(name, request.operand_dtype(name))
        for name, value in request.operands().items()
    ]
