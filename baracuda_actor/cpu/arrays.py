"""NumPy's view of a storage, and conversions that behave as the GPU's do."""

import ctypes
import importlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from baracuda_actor.staging import Array
from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand


def values(tensor: Operand) -> Array:
    """The elements of a tensor whose handle is its address, and whose owner they keep alive.

    4-bit values are unpacked, and so are a copy.
    """
    layout = tensor.layout
    if layout.size == 0:
        return np.empty(layout.shape, layout.dtype)
    if (window := _window_of(layout)).is_packed:
        return _strided(layout, _unpack(_memory(tensor, window)), window)
    return _strided(layout, _memory(tensor, window), window)


def widened(tensor: Operand, dtype: DType | None = None) -> Array:
    """The elements, converted to `dtype` if one is given, in the precision of computation."""
    array = values(tensor) if dtype is None else convert(values(tensor), dtype)
    return array.astype(dtypes.widened(array.dtype), copy=False)


def store(tensor: Operand, result: Any) -> None:
    layout = tensor.layout
    if layout.size == 0:
        return
    memory = _memory(tensor, window := _window_of(layout))
    elements = _unpack(memory) if window.is_packed else memory
    _strided(layout, elements, window)[...] = convert(np.asarray(result), layout.dtype)
    if elements is not memory:
        memory[:] = (elements[0::2] & 15) | (elements[1::2] << 4)


def convert(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    name = dtypes.name_of(dtype)
    array = array.astype(dtypes.widened(array.dtype), copy=False)
    if dtypes.is_complex(array.dtype) and name not in dtypes.COMPLEX | dtypes.BOOL:
        array = array.real
    if name in dtypes.NIBBLES:
        whole = _ml_dtypes().iinfo(dtype)
        array = np.clip(np.nan_to_num(array.astype(np.float32)), whole.min, whole.max)
        array = array.astype(np.int8)
    elif name in dtypes.FLOAT8:
        largest = float(_ml_dtypes().finfo(dtype).max)
        array = np.clip(array.astype(np.float32), -largest, largest)
    elif name in dtypes.HALVES:
        array = array.astype(np.float32, copy=False)
    elif name in dtypes.INTEGERS:
        array = array.astype(np.int64, copy=False)
    return np.asarray(array).astype(dtype, copy=False)


def _ml_dtypes() -> Any:
    """Importing it can take over a second, which whoever named one of its types has spent."""
    return importlib.import_module("ml_dtypes")


class _Window(NamedTuple):
    """The bytes that a layout reaches, and how NumPy finds its elements there, once unpacked."""

    start: int
    bytes_type: Any
    offset: int
    strides: tuple[int, ...]
    is_packed: bool


@lru_cache(maxsize=4096)
def _window_of(layout: Layout) -> _Window:
    reached, bits, size = layout.bits_reached(), dtypes.bits(layout.dtype), layout.dtype.itemsize
    start, end = reached.start // 8, -(-reached.stop // 8)
    offset, strides = layout.offset - start * 8 // bits, (step * size for step in layout.strides)
    return _Window(start, ctypes.c_uint8 * (end - start), offset * size, tuple(strides), bits == 4)


def _memory(tensor: Operand, window: _Window) -> Any:
    memory = window.bytes_type.from_address(tensor.handle + window.start)
    memory.owner = tensor.owner
    return np.frombuffer(memory, np.uint8) if window.is_packed else memory


def _unpack(memory: Array) -> Array:
    return np.stack([memory & 15, memory >> 4], axis=-1).reshape(-1)


def _strided(layout: Layout, memory: Any, window: _Window) -> Array:
    return np.ndarray(layout.shape, layout.dtype, memory, window.offset, window.strides)
