"""Twins of the blas family."""

from typing import Any

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.elementwise import FUNCTIONS
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Linear, Matmul


@twin.register
def _matmul(request: Matmul) -> Any:
    return widened(request.input) @ widened(request.other)


@twin.register
def _linear(request: Linear) -> Any:
    result = widened(request.input) @ widened(request.weight).T
    if request.bias is not None:
        result = result + widened(request.bias)
    return FUNCTIONS[request.function()](result)
