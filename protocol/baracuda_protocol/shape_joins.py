"""The ops of the shape family that make one tensor of several."""

from collections.abc import Sequence
from dataclasses import field
from functools import reduce
from typing import Any

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, Tensors
from baracuda_protocol.layout import Layout, Shape, resolve_dim
from baracuda_protocol.limits import MAX_OPERANDS
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message

_NAMES = [f"tensor{i}" for i in range(MAX_OPERANDS)]


@message
class Joining(Request):
    """Once validated, each tensor has an attribute of its own, as in any other message."""

    family = "shape"
    tensors: Tensors = field()  # type: ignore[assignment]
    dim: Int = 0

    def __post_init__(self) -> None:
        given = vars(self).pop("tensors")
        if not 0 < len(given) <= MAX_OPERANDS:  # pydantic makes a `ValidationError` of this.
            raise ValueError(f"expected 1 to {MAX_OPERANDS} tensors, not {len(given)}")
        vars(self).update(zip(_NAMES, given, strict=False))

    def as_given(self) -> dict[str, Any]:
        return {"tensors": tuple(Request.tensors(self)), "dim": self.dim}

    def pieces(self) -> list[Operand]:
        """Its tensors, as they lie side by side along `axis`."""
        raise NotImplementedError

    def axis(self) -> int:
        return resolve_dim(self.dim, self.pieces()[0].ndim)

    def infer(self) -> Sequence[Layout]:
        dtype = reduce(dtypes.promote, (one.dtype for one in Request.tensors(self)))
        if not dtypes.packing_of(dtype):
            dtypes.require(dtype, dtypes.ALL, "the dtype")
        shapes, axis = [piece.shape for piece in self.pieces()], self.axis()
        for shape in shapes:
            if len(shape) != len(shapes[0]) or _with(shape, axis, 0) != _with(shapes[0], axis, 0):
                raise InvalidRequestError(
                    f"shapes {shapes[0]} and {shape} may differ only in dim {self.dim}"
                )
        return [Layout.dense(_with(shapes[0], axis, sum(one[axis] for one in shapes)), dtype)]


def _with(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


class Cat(Joining):
    """Up to 2,000 tensors, one after another along `dim`, in their common dtype."""

    def pieces(self) -> list[Operand]:
        tensors = Request.tensors(self)
        if not all(one.ndim for one in tensors):
            raise InvalidRequestError("a 0-d tensor has no dimension to join; use `stack`")
        # As in PyTorch, an empty vector goes with any shape.
        return [one for one in tensors if one.shape != (0,)] or tensors

    def axis(self) -> int:
        return 0 if self.pieces()[0].shape == (0,) else super().axis()


class Stack(Joining):
    """Up to 2,000 tensors of one shape along a new dimension, in their common dtype."""

    def pieces(self) -> list[Operand]:
        first, *_ = tensors = Request.tensors(self)
        for other in tensors:
            if other.shape != first.shape:
                raise InvalidRequestError(f"shapes {first.shape} and {other.shape} differ")
        axis = resolve_dim(self.dim, first.ndim + 1)
        return [Operand(one.layout.insert(axis), one.handle) for one in tensors]
