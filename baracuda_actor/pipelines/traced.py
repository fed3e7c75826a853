"""The tensors that a function sees while it is traced, which have layouts but no values."""

import inspect
import linecache
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Number

_PACKAGES = {"baracuda_actor", "baracuda_protocol", "numpy", "pydantic"}


class Place(NamedTuple):
    """Stands in for a handle."""

    storage: int
    offset: int = 0
    lender: None = None

    def view(self, shift: int) -> "Place":
        return Place(self.storage, self.offset + shift)

    def shares_storage(self, other: object) -> bool:
        return isinstance(other, Place) and other.storage == self.storage


def needs_value(innermost_first: Iterable[tuple[FrameType, int]]) -> InvalidRequestError:
    """Blames the first frame that is neither ours nor that of a library we call."""
    where = "it"
    for frame, line in innermost_first:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES:
            file = frame.f_code.co_filename
            source = linecache.getline(file, line).strip()
            where = f"{file}:{line}, `{source}`," if source else f"{file}:{line}"
            break
    return InvalidRequestError(
        f"{where} needs a value, but a pipeline is traced with none: its tensors, and the numbers "
        "passed to it, live on the device. Choose with `ops.where`, await outside the pipeline, "
        "or close over a number that is fixed"
    )


class Traced(Tensor):
    __slots__ = ()

    def _refuse_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.owner.done(self)  # This raises if the tensor has outlived its trace.
        raise needs_value(traceback.walk_stack(inspect.currentframe()))

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __round__ = __trunc__ = _refuse_value
    __await__ = __array__ = __dlpack__ = __dlpack_device__ = _refuse_value
    item = numpy = tolist = _refuse_value

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, traced)"


class TracedNumber(Traced, Number):
    """As with Python's numbers, `+=` makes a new one."""

    __slots__ = ()

    __hash__ = Traced._refuse_value  # A set or a dict would find it equal to nothing.

    __iadd__, __isub__, __imul__ = Tensor.__add__, Tensor.__sub__, Tensor.__mul__
    __itruediv__, __ifloordiv__ = Tensor.__truediv__, Tensor.__floordiv__
    __imod__, __ipow__ = Tensor.__mod__, Tensor.__pow__
    __iand__, __ixor__ = Tensor.__and__, Tensor.__xor__
    __ior__ = Tensor.__or__  # type: ignore[assignment]  # mypy takes this for `type.__or__`.
    __ilshift__, __irshift__ = Tensor.__lshift__, Tensor.__rshift__
