"""Twins of the ops on packed weights. They round where the kernels do."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values
from baracuda_actor.cpu.gguf_blocks import decoded, repacked
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import GgufDequantize, GgufLinear, dtypes
from baracuda_protocol.block_formats import UNIT, Packing
from baracuda_protocol.dtypes import DType
from baracuda_protocol.gguf import MAX_INTEGER_ROWS, GgufPack, half_for

_PIECE = 2**18
"""So many weights are decoded at a time, and then used while they are in the cache."""
_LEAST_PEAK = np.float32(2**-100)
"""Keeps the inverse of a block's scale finite."""


def _packing(dtype: DType) -> Packing:
    packing = dtypes.packing_of(dtype)
    assert packing is not None
    return packing


def _pieces(rows: int, packing: Packing) -> Iterator[slice]:
    step = max(_PIECE // packing.columns, 1)
    return (slice(first, first + step) for first in range(0, rows, step))


def dequantized(weight: Array) -> Array:
    """Packed rows in any shape as float32."""
    packing, rows = _packing(weight.dtype), weight.reshape(-1)
    result = np.empty((len(rows), packing.columns), np.float32)
    for piece in _pieces(len(rows), packing):
        result[piece] = decoded(rows[piece], packing)
    return result.reshape(*weight.shape, packing.columns)


def _rounded_to_bytes(inputs: Array) -> Array:
    blocks = inputs.astype(np.float32).reshape(-1, UNIT)
    peaks = np.maximum(abs(blocks).max(axis=1, keepdims=True), _LEAST_PEAK)
    rounded: Array = np.rint(blocks * (127 / peaks)) * (peaks * np.float32(1 / 127))
    return rounded.reshape(inputs.shape)


def product(inputs: Array, weight: Array, is_integer: bool) -> Array:
    """A matrix of inputs times a vector of packed rows, by either kernel, as float32."""
    packing, half = _packing(weight.dtype), half_for(inputs.dtype)
    left = _rounded_to_bytes(inputs) if is_integer else convert(inputs, half).astype(np.float32)
    result = np.empty((len(inputs), len(weight)), np.float32)
    for piece in _pieces(len(weight), packing):
        right = decoded(weight[piece], packing)
        result[:, piece] = left @ (right if is_integer else right.astype(half).astype(left.dtype)).T
    return result


@twin.register
def _pack(request: GgufPack) -> Any:
    (out,) = request.infer()
    packing, blocks = _packing(out.dtype), values(request.blocks).reshape(out.size, -1)
    stored = np.empty((out.size, packing.row_bytes), np.uint8)
    for piece in _pieces(out.size, packing):
        stored[piece] = repacked(np.ascontiguousarray(blocks[piece]), packing)
    return stored.view(out.dtype).reshape(out.shape)


@twin.register
def _dequantize(request: GgufDequantize) -> Any:
    return dequantized(values(request.weight))


@twin.register
def _linear(request: GgufLinear) -> Any:
    *outer, columns = request.input.shape
    inputs = values(request.input).reshape(-1, columns)
    sums = product(inputs, values(request.weight), len(inputs) <= MAX_INTEGER_ROWS)
    sums = sums.reshape(*outer, -1)
    return sums if request.bias is None else sums + values(request.bias).astype(np.float32)
