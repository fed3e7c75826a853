"""Twins of the elementwise family."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values
from baracuda_actor.cpu.functors import FUNCTIONS
from baracuda_actor.cpu.twin import prepared
from baracuda_actor.staging import Array
from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.operand import Operand


def apply(function: str, arguments: Iterable[tuple[Array, DType]], dtype: DType) -> Array:
    """Converts each argument to the dtype beside it, and rounds the result to `dtype`."""
    wide = [convert(x, to).astype(dtypes.widened(to), copy=False) for x, to in arguments]
    return convert(np.asarray(FUNCTIONS[function](*wide)), dtype)


def array_of(operand: Operand | complex) -> Array:
    """Its values, with each dimension that only repeats them cut to size 1."""
    if not isinstance(operand, Operand):
        return np.asarray(operand)
    if all(operand.strides):
        return values(operand)
    return values(operand)[(*(slice(None if step else 1) for step in operand.strides), ...)]


@prepared.register
def _pointwise(outline: Pointwise) -> Callable[[Any], Array]:
    wanted = [(name, outline.operand_dtype(name)) for name in outline.operands()]
    function, result = outline.function(), outline.result_dtype()

    def compute(request: Pointwise) -> Array:
        fields = vars(request)
        return apply(function, [(array_of(fields[name]), to) for name, to in wanted], result)

    return compute
