"""Ops that give a copy of a tensor, changed at the places that an index names."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, INTEGERS
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Scalar, Value
from baracuda_protocol.index import AlongDim
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message, require_shape, shared_dtype
from baracuda_protocol.shape import check_fits


def _scattered(request: AlongDim, src: Operand | complex, allowed: frozenset[str]) -> list[Layout]:
    request.check_index(allowed)
    request.check_within("input", but_for=request.axis())
    if is_tensor(src):
        shared_dtype(allowed, input=request.input, src=src)
        request.check_within("src")
    return [Layout.dense(request.input.shape, request.input.dtype)]


@message
class Scatter(AlongDim):
    """`input`, with each element of `src` put where `index` says along `dim`. `src` may be a
    number. Where an index is repeated, the last one wins.
    """

    src: Value

    def infer(self) -> Sequence[Layout]:
        return _scattered(self, self.src, dtypes.ALL)

    def check_scalars(self) -> None:
        if not isinstance(self.src, Operand):
            check_fits(self.src, self.input.dtype)


@message
class ScatterAdd(AlongDim):
    """`input`, with each element of `src` added where `index` says along `dim`. Floats are added
    by atomics, so where an index is repeated their rounding may vary from run to run.
    """

    src: Operand

    def infer(self) -> Sequence[Layout]:
        return _scattered(self, self.src, FLOATS | INTEGERS)


@message
class IndexAdd(AlongDim):
    """`input`, with `alpha` times each slice of `source` added to the slice along `dim` that
    `index` names. Where an index is repeated, the rounding of floats may vary from run to run.
    """

    source: Operand
    _: KW_ONLY
    alpha: Scalar = 1

    def infer(self) -> Sequence[Layout]:
        self.check_index(FLOATS | INTEGERS)
        dtype = shared_dtype(FLOATS | INTEGERS, input=self.input, source=self.source)
        require_shape(self.selected_shape(), source=self.source)
        if dtypes.kind(dtypes.of_scalar(self.alpha)) > dtypes.kind(dtype):
            raise InvalidRequestError(f"alpha cannot be {self.alpha} for {dtype} tensors")
        return [Layout.dense(self.input.shape, dtype)]
