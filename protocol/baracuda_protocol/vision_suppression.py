"""Non-maximum suppression."""

from collections.abc import Sequence
from typing import Any

from baracuda_protocol import dtypes
from baracuda_protocol.deferred import MEASURE, Deferred, Send, first_of
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message, require_shape

MAX_BOXES = 2**22
"""Every pair of them may have to be compared."""


@message
class Nms(Deferred):
    """The indices of the boxes that are kept, by falling score. Of equal scores the first leads.

    A box `(x1, y1, x2, y2)` is dropped if its intersection over union with a kept one before it
    exceeds `iou_threshold`. Await it for its result; a pipeline cannot hold it.
    """

    family = "vision"
    boxes: Operand
    scores: Operand
    iou_threshold: float

    def infer(self) -> Sequence[Layout]:
        """A vector that starts with the indices, and their count."""
        dtypes.require(self.boxes.dtype, dtypes.REALS, "boxes")
        dtypes.require(self.scores.dtype, dtypes.REALS, "scores")
        shape = self.boxes.shape
        if shape[1:] != (4,) or shape[0] > MAX_BOXES:
            raise InvalidRequestError(f"boxes has shape {shape}, not (K, 4) with K at most 2**22")
        require_shape(shape[:1], scores=self.scores)
        return [Layout.dense(shape[:1], MEASURE.dtype), MEASURE]

    async def finish(self, send: Send, parts: Sequence[Operand], measure: int) -> Any:
        return await first_of(send, parts[0], measure)
