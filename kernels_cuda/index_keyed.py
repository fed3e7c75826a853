"""Plans the skeleton of gathers and scatters, in which each place of a shape has a key."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT, Layout, Shape
from kernels_cuda.calls import Pointer, Word
from kernels_cuda.geometry import ceil_div, coalesced, index_type, is_packable, joined, pack_width
from kernels_cuda.kernel import element_type, template
from kernels_cuda.map import bits_dtype
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.source import Source

THREADS = 256
PACKS, SINGLES = 4, 8
"""For each thread, where a key names a run of packs, and where it names one element."""


class Keys(NamedTuple):
    """Indices, laid over the shape that a kernel walks."""

    buffer: Buffer
    dims: range
    """The dimensions of that shape which stand in place of the indexed one."""
    slices: int
    status: Pointer
    wraps: bool = False

    @classmethod
    def of_elements(cls, builder: Builder, index: Buffer, table: Buffer, dim: int) -> "Keys":
        """Each names one element, as in `gather`."""
        return cls(with_dims(index), range(dim, dim + 1), table.layout.shape[dim], builder.status())

    @classmethod
    def of_slices(cls, builder: Builder, index: Buffer, table: Buffer, dim: int) -> "Keys":
        """Each names a whole slice, as in `index_select`."""
        own, shape = index.layout, table.layout.shape
        before, after = shape[:dim], shape[dim + 1 :]
        strides = (0,) * len(before) + own.strides + (0,) * len(after)
        spread = own._replace(shape=before + own.shape + after, strides=strides)
        return cls(index.view(spread), range(dim, dim + own.ndim), shape[dim], builder.status())

    @property
    def shape(self) -> Shape:
        return self.buffer.layout.shape

    def into(self, table: Buffer) -> "Sliced":
        steps, dim = table.layout.strides, self.dims.start
        strides = steps[:dim] + (0,) * len(self.dims) + steps[dim + 1 :]
        first = table.layout._replace(shape=self.shape, strides=strides)
        return Sliced(table.view(first), steps[dim])

    def over(self, layout: Layout) -> "Keys":
        return self._replace(buffer=self.buffer.view(layout))

    def distinct(self) -> "Keys":
        """Without the other dimensions along which they only repeat."""
        layout = self.buffer.layout
        pairs = enumerate(zip(layout.shape, layout.strides, strict=True))
        shape = tuple(size if step or d in self.dims else 1 for d, (size, step) in pairs)
        return self.over(layout._replace(shape=shape))


class Sliced(NamedTuple):
    """A tensor at its first slice, laid over the shape of the keys, and the step to the next."""

    buffer: Buffer
    step: int

    def holds_packs(self, width: int) -> bool:
        first = self.buffer.layout
        every_slice = joined(first._replace(shape=(2,), strides=(self.step,)), first)
        return first.shape[-1] % width == 0 and is_packable(every_slice, width)


Member: TypeAlias = Sliced | Source | Layout | Pointer
"""A part of an action's parameters. Of a layout it takes the strides."""


def with_dims(buffer: Buffer) -> Buffer:
    return buffer if buffer.layout.ndim else buffer.view(buffer.layout.insert(0))


def launch_keyed(
    builder: Builder,
    keys: Keys,
    action: Sequence[str | DType],
    members: Sequence[Member],
    width: int = 1,
    header: str = "index_keyed.cuh",
) -> None:
    """`action` is a template with its arguments, but for the rank and the type of any source.

    It works on packs of `width` if the last of the sliced members allows that.
    """
    if not keys.buffer.layout.size:
        return
    keys, members = _coalesced(keys, members)
    places, target = keys.buffer.layout, [x for x in members if isinstance(x, Sliced)][-1]
    width = 1 if places.strides[-1] or not target.holds_packs(width) else width
    packs, (*outer, columns) = places.size // width, places.shape
    words: list[Word] = [packs, keys.slices, keys.slices * keys.wraps, keys.status]
    words += [*outer, columns // width, keys.buffer.pointer, *places.strides]
    name, *types = action
    for member in members:
        own_types, own_words = _spelled(member, width)
        types += own_types
        words += own_words
    index = index_type(places, *(x for member in members for x in _layouts(member)))
    spelled = template(str(name), places.ndim, *types)
    count = SINGLES if places.strides[-1] else PACKS
    struct = template("Keyed", spelled, places.dtype, places.ndim, width, count, index)
    builder.launch(
        [header], struct, words, blocks=ceil_div(packs, THREADS * count), threads=THREADS
    )


def _layouts(member: Member) -> Sequence[Layout]:
    if isinstance(member, Sliced):
        return [member.buffer.layout]
    if isinstance(member, Source):
        return member.layouts
    return [member] if isinstance(member, Layout) else []


def _coalesced(keys: Keys, members: Sequence[Member]) -> tuple[Keys, list[Member]]:
    """With at least two dimensions, so that vectors need no kernels of their own."""
    merged = coalesced(keys.buffer.layout, *(x for member in members for x in _layouts(member)))
    layouts = (x if x.ndim > 1 else x.insert(0) for x in merged)

    def moved(member: Member) -> Member:
        if isinstance(member, Sliced):
            return member._replace(buffer=member.buffer.view(next(layouts)))
        if isinstance(member, Source):
            return member.over([next(layouts) for _ in member.layouts])
        return next(layouts) if isinstance(member, Layout) else member

    return keys.over(next(layouts)), list(map(moved, members))


def _spelled(member: Member, width: int) -> tuple[list[str], list[Word]]:
    if isinstance(member, Source):
        reader, words = member.spelled(width)
        return [reader], words
    if isinstance(member, Sliced):
        return [], [member.buffer.pointer, member.step, *member.buffer.layout.strides]
    return [], [*member.strides] if isinstance(member, Layout) else [member]


def take(builder: Builder, out: Buffer, table: Buffer, keys: Keys) -> None:
    """Gathers into a dense output. It moves the largest units of bits that the layouts allow."""
    sliced = keys.into(table)
    places, first = coalesced(keys.buffer.layout, sliced.buffer.layout)
    sliced = sliced._replace(buffer=table.view(first))
    width = 1 if places.strides[-1] else ALIGNMENT // table.dtype.itemsize
    while width > 1 and not sliced.holds_packs(width):
        width //= 2
    unit = bits_dtype(width * table.dtype.itemsize)
    shape = (*first.shape[:-1], first.shape[-1] // width)
    strides = (*(step // width for step in first.strides[:-1]), first.strides[-1])
    units = table.view(Layout(shape, strides, unit, first.offset // width))
    members = [Sliced(units, sliced.step // width), Sliced(out.view(Layout.dense(shape, unit)), 0)]
    launch_keyed(builder, keys.over(places._replace(shape=shape)), ["TakeSlices", unit], members)


def put(builder: Builder, out: Buffer, keys: Keys, source: Source) -> None:
    """Scatters values of which any one may win, where keys repeat."""
    action = ["PutSlices", element_type(out.dtype, out.layout.offset)]
    launch_keyed(builder, keys, action, [keys.into(out), source], _width(out, source))


def put_in_order(builder: Builder, out: Buffer, keys: Keys, source: Source) -> None:
    """Scatters so that the last of repeated keys wins, and nothing is written if any is bad."""
    few, (first, end) = keys.distinct(), (keys.dims.start, keys.dims.stop)
    order = Layout.dense(keys.shape[first:end], keys.buffer.dtype)
    turn = "int32" if order.size < 2**31 else "int64"
    claims = builder.scratch((*few.shape[:first], keys.slices, *few.shape[end:]), turn)
    repeated = (*keys.shape[:first], keys.slices, *keys.shape[end:])
    claims = claims.view(claims.layout.broadcast_to(repeated))
    steps = (0,) * first + order.strides + (0,) * (len(keys.shape) - end)
    failed = builder.scratch((), "int64").pointer

    def members(walked: Keys) -> list[Member]:
        return [walked.into(claims), order._replace(shape=walked.shape, strides=steps), failed]

    launch_keyed(builder, few, ["ClearClaims", turn], members(few))
    launch_keyed(builder, few._replace(status=failed), ["RaiseClaims", turn], members(few))
    action = ["PutClaimed", turn, element_type(out.dtype, out.layout.offset)]
    writing = [*members(keys), keys.into(out), source]
    quiet = keys._replace(status=builder.scratch((), "int64").pointer)
    launch_keyed(builder, quiet, action, writing, _width(out, source))


def _width(out: Buffer, source: Source) -> int:
    used = [out.dtype, *(layout.dtype for layout in source.tensors())]
    return 1 if min(map(dtypes.bits, used)) == 4 else pack_width(*used)
