"""Ops that read images between their pixels, and the messages that their gradients are sent as."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import FloatOrFloats, IntOrInts, Ints
from baracuda_protocol.index import refuse_options
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, shared_dtype
from baracuda_protocol.selective import Selective, check_grad
from baracuda_protocol.vision_planes import one_for_each, scaled_lengths

TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
"""The pixels that each mode reads along one dimension."""
PADDING_MODES = ("zeros", "border", "reflection")


def _check_choice(request: Request, name: str, choices: Sequence[str]) -> None:
    if (given := getattr(request, name)) not in choices:
        raise InvalidRequestError(f"{name}={given!r} is not supported; use {' or '.join(choices)}")


def _image_lengths(shape: Shape, name: str = "input") -> Shape:
    if len(shape) != 4 or min(shape[2:]) < 1:
        raise InvalidRequestError(f"{name} has shape {shape}, not (N, C, H, W) with pixels")
    return shape[2:]


class Resizing(NamedTuple):
    """Result `i` lies at `(i + half) * step - half` among `length` pixels."""

    length: int
    results: int
    step: float
    half: float


class Resize(Request):
    family = "vision"
    mode: str
    align_corners: bool | None

    def axes(self) -> list[Resizing]:
        raise NotImplementedError

    def taps(self) -> int:
        """An image that keeps its size is copied, so that no infinity meets a weight of 0."""
        return 1 if all(axis.length == axis.results for axis in self.axes()) else TAPS[self.mode]

    def coordinate_dtype(self) -> DType:
        """On a GPU PyTorch picks the nearest pixel in float32, whatever the image holds."""
        wide = dtypes.widened(self.tensors()[0].dtype)
        return dtypes.named("float32") if self.mode == "nearest" else wide

    def axes_between(self, lengths: Shape, counts: Shape, is_scaled: bool) -> list[Resizing]:
        _check_choice(self, "mode", ("nearest", "bilinear"))
        if self.mode == "nearest" and self.align_corners is not None:
            raise InvalidRequestError('mode="nearest" takes no align_corners')
        if min(counts) < 1:
            raise InvalidRequestError(f"the size {counts} must be positive")
        pairs = list(zip(lengths, counts, strict=True))
        if self.align_corners:
            steps = [(length - 1) / (count - 1) if count > 1 else 0.0 for length, count in pairs]
        elif is_scaled and lengths != counts:
            steps = [1 / factor for factor in one_for_each(self, "scale_factor", 2)]
        else:
            steps = [length / count for length, count in pairs]
        half = 0.5 if self.mode == "bilinear" and not self.align_corners else 0.0
        return [Resizing(*pair, step, half) for pair, step in zip(pairs, steps, strict=True)]


@message
class Interpolate(Resize):
    """`(N, C, H, W)` resized to `size`, or by `scale_factor`. `mode` is "nearest" or "bilinear".

    The images' edges meet or, with `align_corners`, the centres of their outer pixels.
    """

    input: Operand
    size: IntOrInts | None = None
    scale_factor: FloatOrFloats | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None
    antialias: bool = False

    def axes(self) -> list[Resizing]:
        lengths = _image_lengths(self.input.shape)
        if (self.size is None) == (self.scale_factor is None):
            raise InvalidRequestError("it needs either a size or a scale_factor")
        if self.size is None:
            counts = scaled_lengths(self, "scale_factor", lengths)
            return self.axes_between(lengths, counts, not self.recompute_scale_factor)
        if self.recompute_scale_factor:
            raise InvalidRequestError("with a size there is no scale_factor to recompute")
        return self.axes_between(lengths, one_for_each(self, "size", 2), False)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        refuse_options(self, antialias=False)
        counts = [axis.results for axis in self.axes()]
        return [Layout.dense((*self.input.shape[:2], *counts), self.input.dtype)]


@message
class InterpolateBackward(Resize):
    """The gradient of an input whose images have `lengths`.

    It has a `scale_factor` if the forward request's was used as it was given.
    """

    grad: Operand
    lengths: Ints
    scale_factor: FloatOrFloats | None
    mode: str
    align_corners: bool | None

    def axes(self) -> list[Resizing]:
        counts, is_scaled = _image_lengths(self.grad.shape, "grad"), self.scale_factor is not None
        lengths = _image_lengths((*self.grad.shape[:2], *self.lengths))
        if is_scaled and scaled_lengths(self, "scale_factor", lengths) != counts:
            raise InvalidRequestError(f"scale_factor does not make {counts} of {lengths}")
        return self.axes_between(lengths, counts, is_scaled)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.grad.dtype, FLOATS, "grad")
        lengths = [axis.length for axis in self.axes()]
        return [Layout.dense((*self.grad.shape[:2], *lengths), self.grad.dtype)]


@message
class Sampling(Request):
    family = "vision"
    input: Operand
    grid: Operand
    mode: str = "bilinear"
    padding_mode: str = "zeros"
    align_corners: bool | None = None

    def sampled(self) -> Layout:
        dtype = shared_dtype(FLOATS, input=self.input, grid=self.grid)
        _check_choice(self, "mode", [*TAPS])
        _check_choice(self, "padding_mode", PADDING_MODES)
        _image_lengths(self.input.shape)
        batch, shape = self.input.shape[0], self.grid.shape
        if len(shape) != 4 or (shape[0], shape[3]) != (batch, 2):
            raise InvalidRequestError(f"grid has shape {shape}, not ({batch}, H, W, 2)")
        return Layout.dense((*self.input.shape[:2], *shape[1:3]), dtype)


class GridSample(Sampling):
    """The values of `(N, C, H, W)` at each `(x, y)` of a `grid` such as `affine_grid` makes.

    `mode` is "bilinear", "nearest" or "bicubic". `padding_mode` says what lies outside [-1, 1]:
    "zeros", the "border" or a "reflection".
    """

    def infer(self) -> Sequence[Layout]:
        return [self.sampled()]


@message
class GridSampleBackward(Sampling, Selective):
    _: KW_ONLY
    grad: Operand
    wrt: tuple[str, ...]

    def infer(self) -> Sequence[Layout]:
        check_grad(self.grad, self.sampled())
        return self.gradient_layouts("input", "grid")
