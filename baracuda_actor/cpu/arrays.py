"""NumPy's view of a storage, and conversions that behave as the GPU's do."""

import importlib
from types import SimpleNamespace
from typing import Any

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
    memory, offset = _memory(tensor)
    if dtypes.bits(layout.dtype) == 4:
        memory = _unpack(memory)
    return _strided(layout, memory, offset)


def widened(tensor: Operand, dtype: DType | None = None) -> Array:
    """The elements, converted to `dtype` if one is given, in the precision of computation."""
    array = values(tensor) if dtype is None else convert(values(tensor), dtype)
    return array.astype(dtypes.widened(array.dtype), copy=False)


def store(tensor: Operand, result: Any) -> None:
    layout = tensor.layout
    if layout.size == 0:
        return
    memory, offset = _memory(tensor)
    elements = _unpack(memory) if dtypes.bits(layout.dtype) == 4 else memory
    np.copyto(_strided(layout, elements, offset), convert(np.asarray(result), layout.dtype))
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


def _memory(tensor: Operand) -> tuple[Array, int]:
    """The bytes that the layout reaches, and the index of its first element within them."""
    layout, bits = tensor.layout, dtypes.bits(tensor.dtype)
    first, end = layout.reach()
    first, end = first * bits // 8, -(-end * bits // 8)
    interface = {"shape": (end - first,), "typestr": "|u1", "data": (tensor.handle + first, False)}
    return np.asarray(
        SimpleNamespace(__array_interface__=interface, owner=tensor.owner)
    ), layout.offset - first * 8 // bits


def _unpack(memory: Array) -> Array:
    return np.stack([memory & 15, memory >> 4], axis=-1).reshape(-1)


def _strided(layout: Layout, memory: Array, offset: int) -> Array:
    size = layout.dtype.itemsize
    strides = [stride * size for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype, memory, offset * size, strides)
