"""Ops that rearrange the pixels of images, or say where to sample them."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, Ints
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, message


def _image_shape(images: Operand, factor: int) -> Shape:
    dtypes.require(images.dtype, dtypes.ALL, "input")
    if images.ndim < 3:
        raise InvalidRequestError(f"input has shape {images.shape}, not (..., C, H, W)")
    if factor < 1:
        raise InvalidRequestError(f"the factor {factor} must be positive")
    return images.shape


@message
class PixelShuffle(Composite):
    """From `(..., C * r * r, H, W)` to `(..., C, H * r, W * r)`, for the factor `r`."""

    family = "vision"
    input: Operand
    upscale_factor: Int

    def infer(self) -> Sequence[Layout]:
        *batch, channels, height, width = _image_shape(self.input, r := self.upscale_factor)
        if channels % r**2:
            raise InvalidRequestError(f"{channels} channels do not make squares of {r} by {r}")
        return [Layout.dense((*batch, channels // r**2, height * r, width * r), self.input.dtype)]


@message
class PixelUnshuffle(Composite):
    """From `(..., C, H * r, W * r)` to `(..., C * r * r, H, W)`, which undoes `pixel_shuffle`."""

    family = "vision"
    input: Operand
    downscale_factor: Int

    def infer(self) -> Sequence[Layout]:
        *batch, channels, height, width = _image_shape(self.input, r := self.downscale_factor)
        if height % r or width % r:
            raise InvalidRequestError(f"{height} by {width} does not make squares of {r} by {r}")
        return [Layout.dense((*batch, channels * r**2, height // r, width // r), self.input.dtype)]


@message
class AffineGrid(Composite):
    """`theta @ (x, y, 1)` at each pixel of images of `size`, where x and y span [-1, 1].

    `theta` is `(N, 2, 3)`, `size` is `(N, C, H, W)`, and the result is `(N, H, W, 2)`. The span
    is between the outer pixels' edges or, with `align_corners`, their centres.
    """

    family = "vision"
    theta: Operand
    size: Ints
    align_corners: bool | None = None

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.theta.dtype, dtypes.FLOATS, "theta")
        if len(self.size) != 4 or min(self.size) < 1:
            raise InvalidRequestError(f"size {self.size} must be (N, C, H, W), all positive")
        count, _, height, width = self.size
        if self.theta.shape != (count, 2, 3):
            raise InvalidRequestError(f"theta has shape {self.theta.shape}, not {(count, 2, 3)}")
        return [Layout.dense((count, height, width, 2), self.theta.dtype)]
