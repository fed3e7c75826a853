"""What the losses share."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import BOOL, FLOATS, INTEGERS, DType
from baracuda_protocol.elementwise import promoted
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite

Reducing: TypeAlias = Literal["none", "mean", "sum"]


class Loss(Composite):
    """It has a term for each sample or element, and `reduction` says what becomes of those."""

    family = "loss"
    reduction: str

    def terms_shape(self) -> Shape:
        """It also checks the arguments."""
        raise NotImplementedError

    def result_dtype(self) -> DType:
        return promoted(*self.tensors())

    def infer(self) -> Sequence[Layout]:
        for name, value in vars(self).items():
            if isinstance(value, Operand):
                dtypes.require(value.dtype, FLOATS | INTEGERS | BOOL, name)
            elif name in ("size_average", "reduce") and value is not None:
                raise InvalidRequestError(f"{name} is not supported; use `reduction`")
        dtypes.require(dtype := self.result_dtype(), FLOATS, "the dtype")
        terms = Layout.dense(self.terms_shape(), dtype).checked()
        return [terms if self.reduction == "none" else Layout.dense((), dtype)]
