"""The ops of the shape family that copy one tensor's elements to other places."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import PlainValidator

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, Ints, PerCall, as_number
from baracuda_protocol.layout import Layout, Shape, resolve_dim, resolve_dims
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.shape import check_fits


@message
class _Moving(Request):
    family = "shape"
    input: Operand

    def result_shape(self) -> Shape:
        """It also checks the arguments."""
        raise NotImplementedError

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.ALL, "input")
        return [Layout.dense(self.result_shape(), self.input.dtype)]


@message
class Repeat(_Moving):
    """The whole tensor, so many times along each dimension. `repeats` is one sequence."""

    repeats: Ints

    def result_shape(self) -> Shape:
        if len(self.repeats) < self.input.ndim or min(self.repeats, default=0) < 0:
            raise InvalidRequestError(
                f"repeats {self.repeats} must have a count, not negative, "
                f"for each dimension of {self.input.shape}"
            )
        sizes = (1,) * (len(self.repeats) - self.input.ndim) + self.input.shape
        return tuple(count * size for count, size in zip(self.repeats, sizes, strict=True))

    def walk(self) -> Layout:
        """A view of the input that has the result's elements in order, at up to twice its rank."""
        layout, added = self.input.layout, len(self.repeats) - self.input.ndim
        for dim, count in reversed([*enumerate(self.repeats, -added)]):
            layout = layout.insert(max(dim, 0), count)
        return layout


@message
class Flip(_Moving):
    """A copy with the order of each of `dims` reversed."""

    dims: Ints

    def result_shape(self) -> Shape:
        return self.walk().shape

    def walk(self) -> Layout:
        """A view of the input that has the result's elements."""
        layout = self.input.layout
        for dim in resolve_dims(self.dims, layout.ndim):
            layout = layout.narrow(dim, layout.shape[dim] - 1, layout.shape[dim], -1)
        return layout


@message
class Roll(_Moving):
    """Shifted along `dims`, with what falls off the end put first. With none, as if flattened."""

    shifts: Ints
    dims: Ints | None = None

    def result_shape(self) -> Shape:
        if len(self.shifts) != len(self.dims or [0]):
            raise InvalidRequestError(f"shifts {self.shifts} do not match dims {self.dims}")
        if self.dims and not self.input.ndim:
            raise InvalidRequestError("the tensor has no dimensions")
        self.moves()
        return self.input.shape

    def moves(self) -> list[int]:
        """The shift of each dimension, or of the flattened tensor, from 0 up to its size."""
        shape = self.input.shape if self.dims else (self.input.layout.size,)
        totals = [0] * len(shape)
        for shift, dim in zip(self.shifts, self.dims or [0], strict=True):
            totals[resolve_dim(dim, len(shape))] += shift
        return [total % max(size, 1) for total, size in zip(totals, shape, strict=True)]


@message
class Triangle(_Moving):
    diagonal: Int = 0

    def result_shape(self) -> Shape:
        if self.input.ndim < 2:
            raise InvalidRequestError(f"input must hold matrices, not be {self.input.shape}")
        return self.input.shape

    def band(self) -> tuple[int, int]:
        """The least and the greatest `column - row` that is kept."""
        rows, columns = self.input.shape[-2:]
        edge = min(max(self.diagonal, -rows), columns)
        return (-rows, edge) if isinstance(self, Tril) else (edge, columns)


class Tril(Triangle):
    """Each matrix with zeros above a diagonal, which counts upwards from the main one."""


class Triu(Triangle):
    """Each matrix with zeros below a diagonal, which counts upwards from the main one."""


@message
class DiagEmbed(_Moving):
    """Square matrices in `dim1` and `dim2`, all zero but for the last dimension on a diagonal."""

    offset: Int = 0
    dim1: Int = -2
    dim2: Int = -1

    def axes(self) -> Shape:
        return resolve_dims((self.dim1, self.dim2), self.input.ndim + 1)

    def result_shape(self) -> Shape:
        if not self.input.ndim:
            raise InvalidRequestError("the tensor has no dimensions")
        *shape, length = self.input.shape
        for axis in sorted(self.axes()):
            shape.insert(axis, length + abs(self.offset))
        return tuple(shape)


def _number_or_zero(value: Any) -> complex:
    return 0 if value is None else as_number(value)


@message
class Pad(_Moving):
    """With elements added before and after the last dimensions, or cut off where `pad` is negative.

    `pad` has a pair for each, the last dimension's first. Every mode takes any number of them.
    "circular" wraps around at most once, over what is left after any cut.
    """

    pad: Ints
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    value: Annotated[Any, PlainValidator(_number_or_zero), PerCall] = None

    def __post_init__(self) -> None:
        vars(self)["value"] = _number_or_zero(self.value)  # A default is not validated.

    def margins(self) -> list[tuple[int, int]]:
        """What is added before and after each dimension of `kept`."""
        pairs = self._pairs()
        return [(max(a, 0), max(b, 0)) for a, b in pairs] if self._cuts_first() else pairs

    def kept(self) -> Layout:
        """The view of the input that is padded."""
        layout = self.input.layout
        for dim, (before, after) in enumerate(self._pairs() if self._cuts_first() else []):
            length = layout.shape[dim] + min(before, 0) + min(after, 0)
            layout = layout.narrow(dim, max(-before, 0), length)
        return layout

    def _cuts_first(self) -> bool:
        """As in PyTorch, the other modes may copy elements that are themselves cut off."""
        return self.mode in ("constant", "circular")

    def _pairs(self) -> list[tuple[int, int]]:
        pairs = [*zip(self.pad[::2], self.pad[1::2], strict=True)]
        return [(0, 0)] * (self.input.ndim - len(pairs)) + pairs[::-1]

    def result_shape(self) -> Shape:
        shape = self.input.shape
        if len(self.pad) % 2 or len(self.pad) > 2 * len(shape):
            raise InvalidRequestError(f"pad {self.pad} must be pairs, for dimensions of {shape}")
        sides = list(zip(self.kept().shape, self.margins(), strict=True))
        for size, margins in sides:
            if min(size, size + sum(margins)) < 0:
                raise InvalidRequestError(f"pad {self.pad} cuts off more than {shape} has")
            if max(margins) > 0 and not self._can_add(max(margins), size):
                raise InvalidRequestError(
                    f"mode {self.mode!r} cannot add {max(margins)} to a dimension of size {size}"
                )
        return tuple(size + sum(margins) for size, margins in sides)

    def _can_add(self, count: int, size: int) -> bool:
        able = {"reflect": count < size, "circular": count <= size, "replicate": size > 0}
        return able.get(self.mode, True)

    def check_scalars(self) -> None:
        if self.value and self.mode != "constant":
            raise InvalidRequestError(f"mode {self.mode!r} takes no value")
        check_fits(self.value, self.input.dtype)
