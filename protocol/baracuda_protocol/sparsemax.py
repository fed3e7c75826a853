"""The norm whose results are mostly zeros."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.fields import Int
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message


@message
class Sparsemax(Request):
    """The nearest point to each row along `dim` whose values are not negative and sum to 1. As in
    `softmax`, `-inf` gives 0, and a row whose maximum is not finite gives NaNs.
    """

    family = "norm"
    input: Operand
    dim: Int = -1

    def axis(self) -> int:
        return resolve_dim(self.dim, self.input.ndim)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.FLOATS, "input")
        self.axis()
        return [Layout.dense(self.input.shape, self.input.dtype)]
