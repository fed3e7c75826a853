"""Composites of the quant family. Each chain of elementwise steps becomes one kernel."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_protocol import Dequantize, FakeQuantize, Full, LinearW8a8, Quantize, dtypes
from baracuda_protocol.layout import Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.quant import RANGES, Rint


def _in_float32(value: Any, x: Any, shape: Shape = ()) -> Any:
    """A parameter as a tensor beside `x`."""
    if not isinstance(value, Operand):
        return x.owner.submit(Full((), value, dtype="float32"))
    return ops.reshape(ops.cast(value, "float32"), () if value.layout.size == 1 else shape)


def _codes(x: Any, scale: Any, zero_point: Any, low: int, high: int) -> Any:
    """PyTorch multiplies by the reciprocal, which is not a quotient near ties. NaN gives `low`."""
    steps = x.owner.submit(Rint(ops.cast(x, dtypes.widened(x.dtype)) * ops.reciprocal(scale)))
    return ops.fmin(ops.fmax(steps + zero_point, low), high)


def _grouped(request: Quantize | Dequantize) -> list[Any]:
    """The input, the scale and the zero point, lined up."""
    x, spread = ops.reshape(request.input, request.grouped_shape()), request.spread_shape()
    return [x, *(_in_float32(value, x, spread) for value in request.parameters().values())]


def unstored_codes(request: Quantize) -> Any:
    """Still as floats, and in the grouped shape."""
    x, scale, zero_point = _grouped(request)
    return _codes(x, scale, zero_point, *RANGES[dtypes.name_of(request.dtype)])


@compose.register
def _quantize(request: Quantize) -> Any:
    codes = unstored_codes(request)
    # Straight to a byte, the conversion would go through 64 bits.
    return ops.reshape(ops.cast(ops.cast(codes, "int32"), request.dtype), request.input.shape)


@compose.register
def _dequantize(request: Dequantize) -> Any:
    codes, scale, zero_point = _grouped(request)
    values = (ops.cast(codes, "float32") - zero_point) * scale
    return ops.reshape(ops.cast(values, request.dtype), request.input.shape)


@compose.register
def _fake_quantize(request: FakeQuantize) -> Any:
    x = request.input
    scale, zero_point = (_in_float32(value, x) for value in request.parameters().values())
    codes = _codes(x, scale, zero_point, request.quant_min, request.quant_max)
    return ops.cast((ops.cast(codes, "float32") - zero_point) * scale, x.dtype)


@compose.register
def _linear_w8a8(request: LinearW8a8) -> Any:
    x, (outputs, inputs), scale = request.input, request.weight.shape, request.weight_scale
    rows, (codes, scales) = math.prod(x.shape[:-1]), ops.dynamic_quantize(x)
    product = ops.scaled_matmul(
        ops.reshape(codes, (rows, inputs)),
        ops.transpose(request.weight, 0, 1),
        ops.reshape(scales, (rows,)),
        _in_float32(scale, x, (outputs,)),
        out_dtype="float32" if dtypes.name_of(x.dtype) == "float64" else x.dtype,
    )
    return ops.reshape(ops.cast(product, x.dtype), (*x.shape[:-1], outputs))
