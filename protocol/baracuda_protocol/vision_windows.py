"""Ops over windows that slide along the last one or two dimensions."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, IntOrInts
from baracuda_protocol.layout import MAX_ELEMENTS, Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, Request, message, shared_dtype


class Axis(NamedTuple):
    """How windows move along one dimension, which is padded `before` and `after`."""

    length: int
    size: int
    stride: int
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def windows(self) -> int:
        return (self.padded - self.span) // self.stride + 1


class Windowed(Request):
    """Its input has channels and then `rank` dimensions, and may have a batch before them."""

    family = "vision"
    input: Operand

    def rank(self) -> int:
        raise NotImplementedError

    def axes(self) -> list[Axis]:
        raise NotImplementedError

    def lengths(self) -> Shape:
        shape, rank = self.input.shape, self.rank()
        if len(shape) - rank not in (1, 2) or not all(shape[-rank - 1 :]):
            raise InvalidRequestError(
                f"input of shape {shape} must have {rank + 1} dimensions that are not empty, "
                "and may have a batch before them"
            )
        return shape[-rank:]

    def for_each_axis(self, name: str, least: int = 1) -> Shape:
        """A field that has one integer for all of them, or one for each."""
        given = getattr(self, name)
        values = given if isinstance(given, tuple) else (given,)
        if len(values) not in (1, self.rank()) or min(values) < least:
            raise InvalidRequestError(
                f"{name}={given} must be at least {least}, once or for each of {self.rank()} "
                "dimensions"
            )
        return values * (self.rank() // len(values))

    def padded_axes(self, sizes: Shape) -> list[Axis]:
        strides, dilations = self.for_each_axis("stride"), self.for_each_axis("dilation")
        axes = list(map(Axis, self.lengths(), sizes, strides, dilations))
        pairs = zip(axes, self.margins(axes), strict=True)
        return [axis._replace(before=before, after=after) for axis, (before, after) in pairs]

    def margins(self, axes: Sequence[Axis]) -> list[tuple[int, int]]:
        return [(margin, margin) for margin in self.for_each_axis("padding", least=0)]

    def counts(self) -> Shape:
        """How many windows fit along each axis."""
        for axis in (axes := self.axes()):
            if axis.windows < 1:
                raise InvalidRequestError(f"a window of {axis.span} does not fit in {axis.padded}")
        padded = *self.batch(), self.channels(), *(axis.padded for axis in axes)
        if math.prod(padded) > MAX_ELEMENTS:
            raise InvalidRequestError(f"with its padding, shape {padded} has over 2**56 elements")
        return tuple(axis.windows for axis in axes)

    def batch(self) -> Shape:
        return self.input.shape[: -self.rank() - 1]

    def channels(self) -> int:
        return self.input.shape[-self.rank() - 1]


@message
class Unfold(Windowed, Composite):
    """Each window of `(N, C, H, W)` as a column of `(N, C * kernel_size[0] * kernel_size[1], L)`.

    With a `kernel_size` such as `(3,)`, the input is `(N, C, W)`. `N` may be left out.
    """

    input: Operand
    kernel_size: IntOrInts
    dilation: IntOrInts = 1
    padding: IntOrInts = 0
    stride: IntOrInts = 1

    def rank(self) -> int:
        return 1 if isinstance(self.kernel_size, tuple) and len(self.kernel_size) == 1 else 2

    def axes(self) -> list[Axis]:
        return self.padded_axes(self.for_each_axis("kernel_size"))

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS | COMPLEX, "input")
        columns = math.prod(self.counts())
        rows = self.channels() * math.prod(axis.size for axis in self.axes())
        return [Layout.dense((*self.batch(), rows, columns), self.input.dtype)]


@message
class LpPool(Windowed):
    input: Operand
    norm_type: float
    kernel_size: IntOrInts
    stride: IntOrInts | None = None
    ceil_mode: bool = False

    def axes(self) -> list[Axis]:
        sizes = self.for_each_axis("kernel_size")
        strides = sizes if self.stride is None else self.for_each_axis("stride")
        axes = list(map(Axis, self.lengths(), sizes, strides))
        return [axis._replace(after=_overhang(axis)) for axis in axes] if self.ceil_mode else axes

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        if not abs(self.norm_type) > 0:
            raise InvalidRequestError(f"norm_type={self.norm_type} has no norm")
        counts = self.counts()
        return [Layout.dense((*self.batch(), self.channels(), *counts), self.input.dtype)]


def _overhang(axis: Axis) -> int:
    """What one more window needs, if there is anything left for it and it starts inside."""
    missing = (axis.size - axis.length) % axis.stride
    return missing if missing < axis.size else 0


class LpPool1d(LpPool):
    """`sum(input ** norm_type) ** (1 / norm_type)` over each window of `(N, C, W)`.

    With `ceil_mode` the last window may hang over the end, and its sum is scaled to a whole one.
    An infinite `norm_type` gives the largest magnitude, or the smallest. `N` may be left out.
    """

    def rank(self) -> int:
        return 1


class LpPool2d(LpPool):
    """`lp_pool1d` for `(N, C, H, W)`."""

    def rank(self) -> int:
        return 2


@message
class Convolution(Windowed, Composite):
    family = "blas"
    accepts: ClassVar[frozenset[str]] = FLOATS | COMPLEX
    input: Operand
    weight: Operand
    bias: Operand | None = None
    stride: IntOrInts = 1
    padding: Literal["valid", "same"] | IntOrInts = 0
    dilation: IntOrInts = 1
    groups: Int = 1

    def axes(self) -> list[Axis]:
        return self.padded_axes(self.weight.shape[2:])

    def margins(self, axes: Sequence[Axis]) -> list[tuple[int, int]]:
        if self.padding == "valid":
            return [(0, 0)] * len(axes)
        if self.padding != "same":
            return super().margins(axes)
        if any(axis.stride > 1 for axis in axes):
            raise InvalidRequestError('padding="same" needs a stride of 1')
        return [((axis.span - 1) // 2, axis.span // 2) for axis in axes]

    def infer(self) -> Sequence[Layout]:
        dtype = shared_dtype(self.accepts, input=self.input, weight=self.weight, bias=self.bias)
        shape, groups = self.weight.shape, self.groups
        if len(shape) != self.rank() + 2 or not all(shape):
            raise InvalidRequestError(
                f"weight of shape {shape} must have {self.rank() + 2} dimensions, none empty"
            )
        counts = self.counts()
        if groups < 1 or shape[0] % groups or shape[1] * groups != self.channels():
            raise InvalidRequestError(
                f"weight {shape} does not fit {self.channels()} channels in {groups} groups"
            )
        if self.bias is not None and self.bias.shape != shape[:1]:
            raise InvalidRequestError(f"bias has shape {self.bias.shape}, not {shape[:1]}")
        return [Layout.dense((*self.batch(), shape[0], *counts), dtype)]


class Conv1d(Convolution):
    """The cross-correlation of `(N, C, W)` with `weight`, which is `(O, C / groups, K)`.

    `padding` may be "valid" or "same". `N` may be left out.
    """

    def rank(self) -> int:
        return 1


class Conv2d(Convolution):
    """`conv1d` for `(N, C, H, W)`, with a `weight` of `(O, C / groups, KH, KW)`."""

    accepts = FLOATS

    def rank(self) -> int:
        return 2
