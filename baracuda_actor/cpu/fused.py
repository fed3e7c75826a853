"""The twins of fused ops: each step in turn, and then any reader's own twin."""

from typing import Any

import numpy as np

from baracuda_actor.cpu import gguf
from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.elementwise import apply, array_of
from baracuda_actor.cpu.functors import FUNCTIONS
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol.dtypes import packing_of
from baracuda_protocol.fused import Fused, FusedLinear, SiblingLinears
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand


@twin.register
def _fused(request: Fused) -> Any:
    value = _value_of(request)
    if request.reader is None:
        return value
    stored = np.array(np.broadcast_to(value, request.value.shape), order="C")
    source = Operand(Layout.dense(stored.shape, stored.dtype), stored.ctypes.data, stored)
    tensors = request.tensors()
    others = [one.over(tensors[one.handle].handle) for one in request.reader.tensors()[1:]]
    return twin(request.reader.over([source, *others]))


def _value_of(request: Fused) -> Array:
    results: list[Array] = []

    def read(source: str | int) -> Array:
        return results[source] if isinstance(source, int) else array_of(getattr(request, source))

    for step in request.steps:
        arguments = [(read(source), dtype) for source, dtype in step.arguments]
        results.append(apply(step.function, arguments, step.dtype))
    return results[-1]


@twin.register
def _linear(request: FusedLinear) -> Any:
    row = widened(request.input)
    if request.norm_weight is not None:
        row = row / np.sqrt(np.mean(row * row) + request.eps) * widened(request.norm_weight)
    result = _product(row, request.weight)
    if request.gate_weight is not None:
        return FUNCTIONS["Swiglu"](result, _product(row, request.gate_weight))
    return result if request.bias is None else result + widened(request.bias)


@twin.register
def _siblings(request: SiblingLinears) -> Any:
    return [twin(layer) for layer in request.layers()]


def _product(row: Array, weight: Operand) -> Any:
    if packing_of(weight.dtype):
        sums = gguf.product(row.reshape(1, -1), values(weight), is_integer=True)
        return sums.reshape(*row.shape[:-1], -1)
    return row @ widened(weight).T
