"""The step that the margin losses of classes share, and its backward."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from baracuda_protocol import dtypes
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.loss_classes import target_error
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, require_shape
from baracuda_protocol.selective import check_grad


@message
class Rivalry(Request):
    """Each row of `input` has labels, and its other classes are their rivals.

    `target` is a vector with one label for each row, or a matrix whose rows list them up to a -1.
    """

    family = "loss"
    input: Operand
    target: Operand
    margin: float = 1.0
    squared: bool = False

    def is_listed(self) -> bool:
        return self.target.ndim == 2

    def terms(self) -> Layout:
        """It also checks the arguments."""
        dtypes.require(self.input.dtype, dtypes.FLOATS, "input")
        dtypes.require(self.target.dtype, dtypes.INDICES, "target")
        shape = self.input.shape
        if len(shape) != 2 or (not shape[1] and self.target.layout.size):
            raise InvalidRequestError(f"input has shape {shape}, not that of rows of classes")
        require_shape(shape if self.is_listed() else shape[:1], target=self.target)
        return Layout.dense(shape[:1], dtypes.widened(self.input.dtype))

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return target_error(status, self.input.shape[1])


class MarginTerms(Rivalry):
    """The sum of `margin - label + rival`, or of its square, over the pairs where it is positive.

    That is divided by the number of classes. For halves it is float32.
    """

    def infer(self) -> Sequence[Layout]:
        return [self.terms()]


@message
class MarginTermsBackward(Rivalry):
    """The gradient of `input`."""

    _: KW_ONLY
    grad: Operand

    def infer(self) -> Sequence[Layout]:
        check_grad(self.grad, self.terms())
        return [Layout.dense(self.input.shape, self.input.dtype)]
