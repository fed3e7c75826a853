"""Plans the row skeleton."""

from collections.abc import Sequence
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.layout import ALIGNMENT, Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    THREADS_TO_FILL_DEVICE,
    WARP,
    ceil_div,
    coalesced,
    index_type,
    is_packable,
    joined,
    pack_width,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import as_bits
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.source import Source

THREADS = 256
HELD_BYTES = 128
"""What a thread keeps of its row. Twice as much would leave too few threads to hide latency."""
FEW_SINGLES = 8
FEW_PACKS = 256
MAX_SPREAD_PACKS = 2**15
"""With so few, latency is the limit, and each can have a thread of its own."""
RESIDENT_THREADS = 1024
_HOPPER_TEAMS = [(1, 1), (2, 1), (4, 1), (4, 2), (4, 4)]
"""The threads of a block, in multiples of `THREADS`, and the blocks of a cluster.

Each block waits for the slowest of its cluster, so a few large ones beat many small ones.
"""


class Team(NamedTuple):
    """The threads that can share a row."""

    threads: int
    items: int
    blocks: int = 1
    streams: bool = False

    @property
    def capacity(self) -> int:
        return self.threads * self.items * self.blocks


def rewrite_rows(
    builder: Builder,
    out: Buffer,
    source: Source,
    function: str,
    members: Sequence[Word],
    *,
    run: int = 0,
    may_peel: bool = False,
    dtype: dtypes.DType | None = None,
) -> None:
    """Applies a functor, made of the words `members`, along the last dimension.

    No pack crosses a multiple of `run`. With `may_peel`, packs may start at any column.
    The source gives values of `dtype`, which by default is that of `out`.
    """
    dtype = out.dtype if dtype is None else dtype
    size, stored = out.layout.shape[-1], source.stored_as(dtype)
    width = min(pack_width(out.dtype, *(layout.dtype for layout in source.moving())), 8)
    is_wide = stored is not None and size > FEW_PACKS * width
    peels = may_peel and is_wide and lie_alike(out.layout, source.layouts[0])
    is_even = run % width == 0 and source.suits_packs(width) and is_packable(out.layout, width)
    width = width if peels or is_even else 1
    held = dtypes.widened(dtype)
    if stored is not None and is_wide and width > 1 and held != dtype:
        bits = as_bits(stored.view(source.layouts[0]))
        source, held = Source.plain(bits, bits.dtype), bits.dtype

    layouts = [out.layout, *source.layouts]
    starts = coalesced(*(layout.take(range(layout.ndim - 1)) for layout in layouts))
    target, *inputs = map(joined, starts, (layout.take([-1]) for layout in layouts))
    rows, packs, items = starts[0].size, size // width, HELD_BYTES // held.itemsize // width
    is_across = target.strides[-1] > 1 and packs <= items
    if width == 1 and packs <= FEW_SINGLES * (1 if is_across else THREADS):
        team = Team(THREADS, FEW_SINGLES)
    elif width > 1 and not peels and packs <= THREADS and rows * packs <= MAX_SPREAD_PACKS:
        team = Team(THREADS, 1)
    else:
        team = _team(packs, items, builder.is_hopper, is_single=width == 1)
    lanes = 1 if is_across else _lanes(team, rows, packs, width * dtype.itemsize)

    reader, operands = source.over(inputs).spelled(width)
    if peels:  # Its packs are aligned, though its rows may not be.
        aligned = Layout.dense((width,), inputs[0].dtype).broadcast_to((*starts[0].shape, width))
        reader, _ = source.over([aligned]).spelled(width)
    words: list[Word] = [rows, size, target.strides[-1], lanes.bit_length() - 1, *starts[0].shape]
    mapping = (starts[0].ndim, width, *team, peels, index_type(*layouts))
    builder.launch(
        ["norm.cuh", *source.headers],
        template("Rows", function, reader, dtype, out.dtype, *mapping),
        [*words, out.pointer, *starts[0].strides, *operands, *members],
        blocks=ceil_div(rows, team.threads // lanes) * team.blocks,
        threads=team.threads,
        preamble=source.preamble,
        resident=RESIDENT_THREADS // team.threads,
        cluster=team.blocks,
    )


def lie_alike(out: Layout, given: Layout) -> bool:
    """Whether the rows of both run along memory, with each element aligned as its result is."""
    unit, is_along = ALIGNMENT // out.dtype.itemsize, given.strides[-1] == out.strides[-1] == 1
    pairs = zip((given.offset, *given.strides), (out.offset, *out.strides), strict=True)
    return is_along and not any((ours - theirs) % unit for ours, theirs in pairs)


def _team(packs: int, items: int, has_clusters: bool, *, is_single: bool) -> Team:
    """The smallest that holds a row. There are few to choose from, so few kernels compile."""
    if not has_clusters:
        shapes, last = _HOPPER_TEAMS[:3], Team(4 * THREADS, items // 2, 1, True)
    else:
        shapes = [(1, 1), (1, 8)] if is_single else _HOPPER_TEAMS
        last = Team(2 * THREADS, items // 2, 8, True)
    teams = (Team(size * THREADS, items, blocks) for size, blocks in shapes)
    return next((team for team in teams if packs <= team.capacity), last)


def _lanes(team: Team, rows: int, packs: int, pack_bytes: int) -> int:
    """As few as can hold a row, unless they would read in short runs or leave the device idle."""
    if team.threads > THREADS or team.blocks > 1:
        return team.threads
    wanted = max(64 // pack_bytes, power_of_two_above(ceil_div(THREADS_TO_FILL_DEVICE, rows)))
    least = power_of_two_above(ceil_div(packs, team.items))
    return max(least, min(wanted, WARP, power_of_two_above(ceil_div(packs, 2))))
