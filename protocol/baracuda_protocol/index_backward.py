"""The backward of `embedding`. Only its rule sends it."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.index import Embedding
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.selective import check_grad


@message
class EmbeddingBackward(Request):
    """The gradient of a weight of so many `rows`, which is 0 in the row `padding_idx`."""

    family = "index"
    grad: Operand
    input: Operand
    rows: Int
    padding_idx: Int | None = None

    def forward(self) -> Embedding:
        """Its weight is only a layout."""
        weight = Layout.dense((self.rows, *self.grad.shape[-1:]), self.grad.dtype)
        return Embedding(self.input, Operand(weight, None), self.padding_idx)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.grad.dtype, dtypes.FLOATS, "grad")
        if self.rows < 0:
            raise InvalidRequestError(f"rows={self.rows} is negative")
        check_grad(self.grad, self.forward().infer()[0])
        return [self.forward().weight.layout]

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return self.forward().data_error(status)
