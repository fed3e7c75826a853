"""Ops that pool boxes of images into grids of bins."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from baracuda_protocol.dtypes import REALS
from baracuda_protocol.errors import BaracudaError, IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int, IntOrInts, TensorOrTensors
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.limits import MAX_OPERANDS
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, shared_dtype
from baracuda_protocol.selective import check_grad

FARTHEST = 2**29
"""The limit of sizes and of scaled coordinates, under which their sums fit in 32 bits."""
MAX_SAMPLING_RATIO = 1024


@message
class Regions(Request):
    """Once validated, each tensor of a list of boxes has an attribute of its own."""

    family = "vision"
    input: Operand
    boxes: TensorOrTensors
    output_size: IntOrInts
    spatial_scale: float = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.boxes, Operand):
            return
        listed = vars(self).pop("boxes")
        if not 0 < len(listed) <= (most := MAX_OPERANDS - 2):
            raise ValueError(f"expected 1 to {most} tensors of boxes, not {len(listed)}")
        vars(self).update((f"boxes{image}", one) for image, one in enumerate(listed))

    def is_listed(self) -> bool:
        """Whether each image has a tensor of boxes, whose rows then do not name it."""
        return "boxes" not in vars(self)

    def box_fields(self) -> dict[str, Operand]:
        return {name: one for name, one in vars(self).items() if name.startswith("boxes")}

    def as_given(self) -> dict[str, Any]:
        boxes = self.box_fields()
        others = {name: value for name, value in vars(self).items() if name not in boxes}
        return others | {"boxes": (*boxes.values(),) if self.is_listed() else self.boxes}

    def bins(self) -> Shape:
        size = self.output_size
        bins = size if isinstance(size, tuple) else (size, size)
        if len(bins) != 2 or not all(0 <= count <= FARTHEST for count in bins):
            raise InvalidRequestError(f"output_size={size} must be a size, or a height and a width")
        return bins

    def pooled(self) -> Layout:
        """It also checks the arguments."""
        shape, boxes, columns = self.input.shape, self.box_fields(), 4 if self.is_listed() else 5
        dtype = shared_dtype(REALS, input=self.input, **boxes)
        if len(shape) != 4 or max(shape[2:]) > FARTHEST:
            raise InvalidRequestError(
                f"input has shape {shape}, not (N, C, H, W) with H and W of at most 2**29"
            )
        for name, one in boxes.items():
            if one.shape[1:] != (columns,):
                raise InvalidRequestError(f"{name} has shape {one.shape}, not (K, {columns})")
        count = sum(one.shape[0] for one in boxes.values())
        return Layout.dense((count, shape[1], *self.bins()), dtype)

    def infer(self) -> Sequence[Layout]:
        return [self.pooled()]

    def input_gradient(self, grad: Operand) -> Layout:
        check_grad(grad, self.pooled())
        return Layout.dense(self.input.shape, self.input.dtype)

    def data_error(self, status: int) -> BaracudaError:
        """The status counts boxes from 1. It is negative if the fault is in the coordinates."""
        box = f"{self.op_name()}: box {abs(status) - 1}"
        if status > 0:
            return IndexOutOfRangeError(f"{box} names none of the {self.input.shape[0]} images")
        return InvalidRequestError(f"{box} has a coordinate that is NaN, or scales beyond 2**29")


@message
class RoiAlign(Regions):
    """Cuts each box into `output_size` bins, and gives the mean of bilinear samples of each.

    A row of `boxes` is `(image, x1, y1, x2, y2)`; or it is a list, with rows of `(x1, y1, x2, y2)`
    for each image. `spatial_scale` turns those into pixels, and `aligned` moves them back by half
    of one. A bin has `sampling_ratio` samples each way, by default as many as it has pixels.
    """

    sampling_ratio: Int = -1
    aligned: bool = False

    def pooled(self) -> Layout:
        if self.sampling_ratio > MAX_SAMPLING_RATIO:
            raise InvalidRequestError(f"sampling_ratio must be at most {MAX_SAMPLING_RATIO}")
        return super().pooled()


class RoiPool(Regions):
    """The largest pixel of each bin of `boxes`, which are as in `roi_align` but rounded to pixels.

    A bin outside the image gives 0. NaN is passed over.
    """


@message
class RoiAlignBackward(RoiAlign):
    """The gradient of `input`, whose values it does not read."""

    _: KW_ONLY
    grad: Operand

    def infer(self) -> Sequence[Layout]:
        return [self.input_gradient(self.grad)]


@message
class RoiPoolBackward(RoiPool):
    """The gradient of `input`. Of equal peaks, the first in row-major order gets a bin's."""

    _: KW_ONLY
    grad: Operand

    def infer(self) -> Sequence[Layout]:
        return [self.input_gradient(self.grad)]
