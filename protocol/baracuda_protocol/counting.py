"""Ops that give each value of an integer tensor a place, so that the largest decides the shape."""

from collections.abc import Sequence
from typing import Any

from baracuda_protocol import dtypes
from baracuda_protocol.deferred import MEASURE, Deferred, Send
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.shape import Zeros

_COUNT = MEASURE.dtype


def _keys_of(tensor: Operand) -> Layout:
    """The copy that the second step reads, in at most 32 bits."""
    is_wide = tensor.dtype.itemsize > 4
    return Layout.dense(tensor.shape, dtypes.named("uint32") if is_wide else tensor.dtype)


def _places(request: Request, largest: int) -> int:
    """Values are compared as unsigned, so that any negative one is the largest."""
    if not 0 <= largest < 2**32:
        raise IndexOutOfRangeError(f"{request.op_name()}: value {largest} is outside [0, 2**32)")
    return largest + 1


@message
class OneHot(Deferred):
    """For each value, `num_classes` int64 zeros with a one at that index. It takes any integers.

    With -1 the largest value decides. Then await it for its result; a pipeline cannot hold it.
    """

    family = "index"
    input: Operand
    num_classes: Int = -1

    def is_deferred(self) -> bool:
        return self.num_classes == -1

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.INTEGERS, "input")
        if not self.is_deferred():
            if self.num_classes < 1:
                raise InvalidRequestError(f"num_classes is {self.num_classes}, not positive or -1")
            return [Layout.dense((*self.input.shape, self.num_classes), _COUNT)]
        if not self.input.layout.size:
            raise InvalidRequestError("an empty input needs num_classes")
        return [_keys_of(self.input), MEASURE]

    async def finish(self, send: Send, parts: Sequence[Operand], measure: int) -> Any:
        return await send(OneHot(parts[0], _places(self, measure)))

    def checks_data(self) -> bool:
        return not self.is_deferred()

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the class at fault, which cannot be 0."""
        return IndexOutOfRangeError(
            f"one_hot: class {status} is outside the {self.num_classes} classes"
        )


@message
class Bincount(Deferred):
    """How often each value from 0 up occurs in a vector, or the sum of its `weights`.

    Values must be below 2**32. Weights are added by floating-point atomics, so their sums can vary
    from run to run. Await it for its result; a pipeline cannot hold it.
    """

    family = "sort"
    input: Operand
    weights: Operand | None = None
    minlength: Int = 0

    def infer(self) -> Sequence[Layout]:
        """Copies of the values and of any weights, and the largest value."""
        dtypes.require(self.input.dtype, dtypes.INTEGERS, "input")
        if self.input.ndim != 1:
            raise InvalidRequestError(f"input must be a vector, not of shape {self.input.shape}")
        if self.minlength < 0:
            raise InvalidRequestError(f"minlength {self.minlength} is negative")
        if self.weights is None:
            return [_keys_of(self.input), MEASURE]
        dtypes.require(self.weights.dtype, dtypes.FLOATS | dtypes.INTEGERS | dtypes.BOOL, "weights")
        if self.weights.shape != self.input.shape:
            raise InvalidRequestError(
                f"weights has shape {self.weights.shape}, but input has {self.input.shape}"
            )
        is_single = dtypes.name_of(self.weights.dtype) == "float32"
        summed = dtypes.named("float32" if is_single else "float64")
        return [_keys_of(self.input), Layout.dense(self.input.shape, summed), MEASURE]

    async def finish(self, send: Send, parts: Sequence[Operand], measure: int) -> Any:
        if not self.input.layout.size:  # In PyTorch too, weights then have no say in the dtype.
            return await send(Zeros(self.minlength, dtype=_COUNT))
        keys, *weights = parts
        return await send(FillBins(keys, max(_places(self, measure), self.minlength), *weights))


@message
class FillBins(Request):
    """The second step of `Bincount`. A key that has no bin is left out."""

    family = "sort"
    keys: Operand
    bins: Int
    weights: Operand | None = None

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.keys.dtype, dtypes.INTEGERS - {"int64"}, "keys")
        if any(one.shape != (self.keys.layout.size,) for one in self.tensors()):
            raise InvalidRequestError("keys and weights must be vectors of one length")
        if self.weights is not None:
            dtypes.require(self.weights.dtype, dtypes.REALS, "weights")
        return [Layout.dense((self.bins,), _COUNT if self.weights is None else self.weights.dtype)]
