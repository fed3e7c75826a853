"""What a skeleton reads: a functor of tensors, numbers and positions."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from baracuda_protocol import Request, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Pointer, Word
from kernels_cuda.geometry import is_packable
from kernels_cuda.kernel import element_type, template
from kernels_cuda.plan import Buffer, Builder, Constant


class Rounded(NamedTuple):
    """A tensor that is converted to `dtype` as it is read."""

    buffer: Buffer
    dtype: DType


class Position(NamedTuple):
    """Gives each element `base` plus the sum of its indices times `weights`."""

    weights: Shape
    base: Word = 0


class States(NamedTuple):
    """What a fold has found of each part of its input. They are read one at a time."""

    type: str
    start: Pointer


Input: TypeAlias = Buffer | Rounded | Constant | Position


def input_of(request: Request, builder: Builder, name: str, dtype: DType) -> Rounded | Constant:
    """A field that holds a tensor or a per-call number, as `dtype`."""
    if isinstance(value := getattr(request, name), Operand):
        return Rounded(builder.tensor(value), dtype)
    return builder.scalar(name, dtype)


class Source(NamedTuple):
    """`function(*inputs)`. A planner rearranges the layouts, all alike, to suit its skeleton."""

    function: str
    inputs: Sequence[Rounded | Constant | Position | States]
    layouts: Sequence[Layout]
    """One for each input, all of one shape."""
    headers: tuple[str, ...] = ()
    preamble: str = ""

    @classmethod
    def of(
        cls, function: str, inputs: Sequence[Input], shape: Shape, header: str, preamble: str = ""
    ) -> "Source":
        """With the inputs broadcast to `shape`."""
        readers = [Rounded(x, x.dtype) if isinstance(x, Buffer) else x for x in inputs]
        return cls(function, readers, [_layout_of(x, shape) for x in readers], (header,), preamble)

    @classmethod
    def plain(cls, buffer: Buffer, dtype: DType) -> "Source":
        """One tensor, converted to `dtype`."""
        return cls("Identity", [Rounded(buffer, dtype)], [buffer.layout])

    def over(self, layouts: Sequence[Layout]) -> "Source":
        return self._replace(layouts=layouts)

    def viewed(self, view: Callable[[Layout], Layout]) -> "Source":
        return self.over([view(layout) for layout in self.layouts])

    def stored_as(self, dtype: DType) -> Buffer | None:
        """Its tensor, if it is only that and the tensor has this dtype."""
        first = self.inputs[0]
        if self.function != "Identity" or not isinstance(first, Rounded):
            return None
        return first.buffer if first.buffer.dtype == first.dtype == dtype else None

    def start(self) -> Pointer:
        """Where its states lie, if it is made of those."""
        (states,) = self.inputs
        assert isinstance(states, States)
        return states.start

    def tensors(self) -> list[Layout]:
        pairs = zip(self.inputs, self.layouts, strict=True)
        return [layout for one, layout in pairs if isinstance(one, Rounded)]

    def moving(self) -> list[Layout]:
        """The tensors that change along the last dimension, and so decide the width of a pack."""
        return [layout for layout in self.tensors() if layout.strides[-1]]

    def heaviest(self) -> int:
        """The index of the input with the most memory behind it, whose order matters most."""
        return max(range(len(self.layouts)), key=lambda i: _distinct_bytes(self.layouts[i]))

    def suits_packs(self, width: int) -> bool:
        """Whether rows are whole packs, and reading them so would spare any loads."""
        moving = self.moving()
        gains = not moving or any(is_packable(layout, width) for layout in moving)
        gains &= not isinstance(self.inputs[0], States)
        return gains and self.layouts[0].shape[-1] % width == 0

    def spelled(self, width: int) -> tuple[str, list[Word]]:
        """Its C++ type and its words, for packs of `width` along the last dimension."""
        readers: list[str] = []
        words: list[Word] = []
        for one, layout in zip(self.inputs, self.layouts, strict=True):
            reader, own = _reader(one, layout, width)
            readers.append(template("Input", len(words), reader))
            words += own
        return template("Source", self.function, len(words), *readers), words


def _layout_of(one: Rounded | Constant | Position, shape: Shape) -> Layout:
    if isinstance(one, Rounded):
        return one.buffer.layout.broadcast_to(shape)
    strides = one.weights if isinstance(one, Position) else (0,) * len(shape)
    return Layout(shape, strides, dtypes.named("int64"))


def _distinct_bytes(layout: Layout) -> int:
    sizes = [size for size, step in zip(layout.shape, layout.strides, strict=True) if step]
    return prod(sizes) * layout.dtype.itemsize if sizes else 0


def _reader(
    one: Rounded | Constant | Position | States, layout: Layout, width: int
) -> tuple[str, list[Word]]:
    if isinstance(one, States):
        return template("FromStates", one.type), [one.start, *layout.strides]
    if isinstance(one, Position):
        return "FromPosition", [one.base, *layout.strides]
    if isinstance(one, Constant):
        return template("FromConstant", one.stored, one.dtype), [*one.words]
    if width > 1 and is_packable(layout, width):
        access = "Packed"
    else:
        access = "Repeated" if width > 1 and layout.strides[-1] == 0 else "Scattered"
    stored = element_type(layout.dtype, layout.offset)
    reader = template("FromTensor", stored, one.dtype, f"Access::{access}")
    return reader, [one.buffer.pointer, *layout.strides]
