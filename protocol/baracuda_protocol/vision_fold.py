"""The op that puts sliding windows back in their places."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import IntOrInts
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.vision_planes import one_for_each
from baracuda_protocol.vision_windows import Axis, Unfold


@message
class Fold(Request):
    """Adds each column of `(N, C * kernel_size[0] * kernel_size[1], L)` to the window of
    `(N, C, *output_size)` that `unfold` would take it from.

    With a `kernel_size` such as `(3,)`, the result is `(N, C, W)`. `N` may be left out.
    """

    family = "vision"
    input: Operand
    output_size: IntOrInts
    kernel_size: IntOrInts
    dilation: IntOrInts = 1
    padding: IntOrInts = 0
    stride: IntOrInts = 1

    def _unfolding(self) -> Unfold:
        """The request that would make columns of one channel of the result."""
        unfold = Unfold(self.input, self.kernel_size, self.dilation, self.padding, self.stride)
        if min(lengths := one_for_each(self, "output_size", unfold.rank())) < 1:
            raise InvalidRequestError(f"output_size={self.output_size} must be positive")
        return unfold.over([Operand(Layout.dense((1, *lengths), self.input.dtype), None)])

    def axes(self) -> list[Axis]:
        return self._unfolding().axes()

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.FLOATS, "input")
        shape, (size, count) = self.input.shape, self._unfolding().infer()[0].shape
        if len(shape) not in (2, 3) or not shape[-2] or shape[-2] % size or shape[-1] != count:
            raise InvalidRequestError(f"input has shape {shape}, not (N, C * {size}, {count})")
        lengths = [axis.length for axis in self.axes()]
        return [Layout.dense((*shape[:-2], shape[-2] // size, *lengths), self.input.dtype)]
