"""Plans the row skeleton."""

from collections.abc import Sequence
from typing import NamedTuple

from baracuda_protocol import dtypes
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    ceil_div,
    coalesced,
    index_type,
    is_packable,
    joined,
    pack_width,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.source import Source

THREADS = 256
WARP = 32
HELD_BYTES = 128
"""What a thread keeps of its row. Twice as much would leave too few threads to hide latency."""
FEW_SINGLES = 8
THREADS_TO_FILL_DEVICE = 2**17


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
) -> None:
    """Applies a functor, made of the words `members`, along the last dimension.

    No pack crosses a multiple of `run`.
    """
    size = out.layout.shape[-1]
    width = min(pack_width(out.dtype, *(layout.dtype for layout in source.moving())), 8)
    if run % width or not (source.suits_packs(width) and is_packable(out.layout, width)):
        width = 1
    layouts = [out.layout, *source.layouts]
    starts = coalesced(*(layout.take(range(layout.ndim - 1)) for layout in layouts))
    target, *inputs = map(joined, starts, (layout.take([-1]) for layout in layouts))
    rows, packs = starts[0].size, size // width

    items = HELD_BYTES // dtypes.widened(out.dtype).itemsize // width
    is_across = target.strides[-1] > 1 and packs <= items
    team = _team(
        packs, items, is_single=width == 1, is_across=is_across, has_clusters=builder.is_hopper
    )
    lanes = 1 if is_across else _lanes(team, rows, packs, width * out.dtype.itemsize)
    reader, operands = source.over(inputs).spelled(width)
    words: list[Word] = [rows, size, target.strides[-1], lanes.bit_length() - 1, *starts[0].shape]
    mapping = (starts[0].ndim, width, *team, index_type(*layouts))
    builder.launch(
        ["norm.cuh", *source.headers],
        template("Rows", function, reader, out.dtype, *mapping),
        [*words, out.pointer, *starts[0].strides, *operands, *members],
        blocks=ceil_div(rows, team.threads // lanes) * team.blocks,
        threads=team.threads,
        preamble=source.preamble,
        resident=1024 // team.threads,
        cluster=team.blocks,
    )


def _team(packs: int, items: int, *, is_single: bool, is_across: bool, has_clusters: bool) -> Team:
    """The smallest that holds a row. There are few to choose from, so few kernels compile."""
    if is_single and packs <= FEW_SINGLES * (1 if is_across else THREADS):
        return Team(THREADS, FEW_SINGLES)
    teams = [Team(THREADS, items), Team(2 * THREADS, items)]
    if not has_clusters:
        teams.append(Team(4 * THREADS, items))
    elif is_single:
        teams.append(Team(THREADS, items, 8))
    else:
        teams += [Team(THREADS, items, 4), Team(THREADS, items, 8), Team(2 * THREADS, items, 8)]
    last = (
        Team(2 * THREADS, items // 2, 8, True)
        if has_clusters
        else Team(4 * THREADS, items // 2, 1, True)
    )
    return next((team for team in teams if packs <= team.capacity), last)


def _lanes(team: Team, rows: int, packs: int, pack_bytes: int) -> int:
    """As few as can hold a row, unless they would read in short runs or leave the device idle."""
    if team.threads > THREADS or team.blocks > 1:
        return team.threads
    wanted = max(64 // pack_bytes, power_of_two_above(ceil_div(THREADS_TO_FILL_DEVICE, rows)))
    least = power_of_two_above(ceil_div(packs, team.items))
    return max(least, min(wanted, WARP, power_of_two_above(ceil_div(packs, 2))))
