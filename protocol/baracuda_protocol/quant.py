"""Ops that turn floats into 8-bit integers with scales, and back."""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.blas import MAX_INTEGER_TERMS
from baracuda_protocol.dtypes import FLOATS, INTEGERS
from baracuda_protocol.elementwise import Unary, is_tensor, promoted
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Int, Value
from baracuda_protocol.layout import Layout, Shape, resolve_dim
from baracuda_protocol.norm import RowNorm
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, MultiResult, message

Granularity: TypeAlias = Literal["tensor", "channel", "token", "group"]

DynamicQuantizeResult = namedtuple("DynamicQuantizeResult", "values scales")

RANGES = {"int8": (-128, 127), "uint8": (0, 255)}


class Rint(Unary):
    """`round` with no `decimals`, whose branches would slow the ops that are made of it."""


def _check_scale(scale: Operand | complex, name: str) -> None:
    if isinstance(scale, int | float) and not 0 < scale < float("inf"):
        raise InvalidRequestError(f"{name} is {scale}, but must be positive and finite")


@message
class _Affine(Composite):
    """A code stands for `(code - zero_point) * scale`. Either may be one number for all."""

    input: Operand
    scale: Value
    zero_point: Value = 0

    def parameters(self) -> dict[str, Operand | complex]:
        return {"scale": self.scale, "zero_point": self.zero_point}

    def check_parameters(self, shapes: Sequence[Shape], kind: str) -> None:
        dtypes.require(promoted(self.scale), FLOATS | INTEGERS, "scale")
        dtypes.require(promoted(self.zero_point), INTEGERS, "zero_point")
        for name, value in self.parameters().items():
            if is_tensor(value) and value.layout.size != 1 and value.shape not in shapes:
                wanted = f"shape {shapes[0]}" if shapes else "one element"
                raise InvalidRequestError(
                    f"{name} has shape {value.shape}, but one for each {kind} needs {wanted}"
                )

    def check_range(self, low: int, high: int) -> None:
        """Of the parameters that are numbers. Those in tensors are not looked at."""
        _check_scale(self.scale, "scale")
        if isinstance(self.zero_point, int) and not low <= self.zero_point <= high:
            raise InvalidRequestError(f"zero_point {self.zero_point} is outside {low} to {high}")


class Granular(_Affine):
    granularity: Granularity
    axis: int

    def grouped_shape(self) -> Shape:
        """That of the input, with each group as a row of its own."""
        shape = self.input.shape
        if self.granularity != "group":
            return shape
        tensors = (x for x in self.parameters().values() if is_tensor(x) and x.layout.size != 1)
        groups = next((x.shape[-1] for x in tensors), 1)
        size = shape[-1] // max(groups, 1)
        if groups * size != shape[-1]:
            raise InvalidRequestError(f"rows of {shape[-1]} do not split into {groups} groups")
        return (*shape[:-1], groups, size)

    def spread_shape(self) -> Shape:
        """In which a parameter lines up with the grouped input."""
        shape = self.grouped_shape()
        if self.granularity != "channel":
            return () if self.granularity == "tensor" else (*shape[:-1], 1)
        axis = resolve_dim(self.axis, len(shape))
        return tuple(size if dim == axis else 1 for dim, size in enumerate(shape))

    def check_granularity(self) -> None:
        if self.granularity == "tensor":
            return self.check_parameters([], "tensor")
        if not self.input.ndim:
            raise InvalidRequestError(f"a 0-d input has no {self.granularity}s")
        spread = self.spread_shape()
        own = (self.input.shape[self.axis],) if self.granularity == "channel" else spread[:-1]
        return self.check_parameters([own, spread], self.granularity)


@message
class Quantize(Granular):
    """`clamp(round(input * (1 / scale)) + zero_point)` as int8 or uint8, rounded as PyTorch does.

    `scale` and `zero_point` are single, or have [one value for each](models.md#8-bit-integers)
    channel along `axis`, token (a row of the last dimension) or group (an equal part of a row).
    """

    dtype: DTypeField = dtypes.named("int8")
    granularity: Granularity = "tensor"
    _: KW_ONLY
    axis: Int = 0

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        dtypes.require(self.dtype, frozenset(RANGES), "dtype")
        self.check_granularity()
        return [Layout.dense(self.input.shape, self.dtype)]

    def check_scalars(self) -> None:
        self.check_range(*RANGES[dtypes.name_of(self.dtype)])


@message
class Dequantize(Granular):
    """`(input - zero_point) * scale` in float32, for int8 or uint8 codes from `quantize`."""

    dtype: DTypeField = dtypes.named("float32")
    granularity: Granularity = "tensor"
    _: KW_ONLY
    axis: Int = 0

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, frozenset(RANGES), "input")
        dtypes.require(self.dtype, FLOATS, "dtype")
        self.check_granularity()
        return [Layout.dense(self.input.shape, self.dtype)]

    def check_scalars(self) -> None:
        self.check_range(*RANGES[dtypes.name_of(self.input.dtype)])


@message
class FakeQuantize(_Affine):
    """The input after `quantize` and `dequantize`, as `fake_quantize_per_tensor_affine` gives."""

    quant_min: Int = -128
    quant_max: Int = 127

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        if self.quant_min > self.quant_max:
            raise InvalidRequestError(f"quant_min {self.quant_min} is above {self.quant_max}")
        self.check_parameters([], "tensor")
        return [Layout.dense(self.input.shape, self.input.dtype)]

    def check_scalars(self) -> None:
        self.check_range(self.quant_min, self.quant_max)


class DynamicQuantize(RowNorm, MultiResult):
    """The rows of the last dimension as int8 `values`, and their float32 `scales`.

    A scale is its row's largest magnitude over 127, in a last dimension of size 1. A row whose
    scale is 0, subnormal or not finite has values of 0.
    """

    def infer(self) -> Sequence[Layout]:
        shape = self.input.shape
        dtypes.require(self.input.dtype, FLOATS, "input")
        if not shape or not shape[-1]:
            raise InvalidRequestError(f"an input of shape {shape} has no rows with values")
        scales = Layout.dense((*shape[:-1], 1), dtypes.named("float32"))
        return [Layout.dense(shape, dtypes.named("int8")), scales]

    def read_dtype(self) -> dtypes.DType:
        return self.input.dtype

    def pack(self, results: Sequence[Any]) -> Any:
        return DynamicQuantizeResult(*results)


@message
class LinearW8a8(Composite):
    """`input @ (weight * weight_scale).T`, as an exact integer product after `dynamic_quantize`.

    `weight` is int8, of shape `[out, in]`. Its scale is single, or has one value for each row.
    """

    family = "blas"
    input: Operand
    weight: Operand
    weight_scale: Value

    def infer(self) -> Sequence[Layout]:
        x, weight, scale = self.input, self.weight, self.weight_scale
        dtypes.require(x.dtype, FLOATS, "input")
        dtypes.require(weight.dtype, frozenset({"int8"}), "weight")
        dtypes.require(promoted(scale), FLOATS | INTEGERS, "weight_scale")
        if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
            raise InvalidRequestError(
                f"an input of shape {x.shape} does not fit a weight of shape {weight.shape}"
            )
        rows, columns = weight.shape
        if not 0 < columns <= MAX_INTEGER_TERMS:
            raise InvalidRequestError(f"a row must have 1 to {MAX_INTEGER_TERMS:,} values")
        if is_tensor(scale) and scale.layout.size != 1 and scale.shape not in [(rows,), (rows, 1)]:
            raise InvalidRequestError(f"weight_scale has shape {scale.shape}, not () or ({rows},)")
        return [Layout.dense((*x.shape[:-1], rows), x.dtype)]

    def check_scalars(self) -> None:
        _check_scale(self.weight_scale, "weight_scale")
