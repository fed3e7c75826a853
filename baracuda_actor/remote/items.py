"""The arguments and results of a deployment: nests of host arrays, which both ends encode alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_actor.pipelines.saved.nests import decode_nest, encode_nest
from baracuda_actor.pipelines.trees import CONSTANTS, flattened, unflatten
from baracuda_actor.tensor import Tensor
from baracuda_protocol import dtypes
from baracuda_protocol.encoding import Json
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.wire.messages import HostArray


def pack(nest: Any, number_of: Callable[[Tensor], int]) -> tuple[Json, bytes]:
    """Arrays go in the data, and row-major tensors by the number of their storage."""
    data = bytearray()

    def write(operand: Operand) -> Json:
        value = operand.handle
        fields: Json = {"dtype": dtypes.name_of(operand.dtype), "shape": [*operand.shape]}
        if isinstance(value, Tensor):
            return fields | {"storage": number_of(value)}
        fields |= {"start": len(data), "is_scalar": isinstance(value, np.generic)}
        data.extend(value.astype(operand.dtype, copy=False).tobytes())
        return fields

    structure, leaves = flattened(nest, CONSTANTS)
    operands = (Operand(_layout(x.shape, dtypes.name_of(x.dtype)), x) for x in leaves)
    return encode_nest(unflatten(structure, operands), write), bytes(data)


def unpack(nest: Json, data: bytes, tensor_of: Callable[[Layout, int], Tensor]) -> Any:
    """Its arrays are copies, which their receiver may change."""

    def read(fields: Json) -> Any:
        one = HostArray.model_validate(fields)
        layout = _layout(one.shape, one.dtype)
        if one.storage is not None:
            return tensor_of(layout, one.storage)
        array = np.frombuffer(data, layout.dtype, layout.size, one.start or 0).reshape(layout.shape)
        return array[()] if one.is_scalar else array.copy()

    return decode_nest(nest, read)


def _layout(shape: Any, dtype: str) -> Layout:
    return Layout.dense(shape, dtypes.named(dtype)).checked()
