"""Plans the sort of rows that fit in a block."""

from typing import NamedTuple

from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.sort.rows import Sorted, Unsorted, entry_bytes


class Block(NamedTuple):
    longest: int
    threads: int
    items: int


BLOCKS = (Block(64, 256, 4), Block(4096, 256, 16), Block(8192, 512, 16))
"""Short rows have few items for each thread, so that several threads read a row together."""
MAX_SHARED = 99 * 1024
RESIDENT_THREADS = 1024
"""On a multiprocessor, for keys of up to 32 bits."""


def _shared(source: Unsorted, block: Block) -> int:
    return entry_bytes(source.dtype, 2) * block.items * (block.threads + 2)


def block_for(source: Unsorted) -> Block | None:
    fitting = (x for x in BLOCKS if source.length <= x.longest and _shared(source, x) <= MAX_SHARED)
    return next(fitting, None)


def rows_in(block: Block, length: int) -> int:
    return block.threads // power_of_two_above(ceil_div(length, block.items))


def sort_in_blocks(
    builder: Builder, block: Block, source: Unsorted, out: Sorted, origins: Buffer | None = None
) -> None:
    """`origins` has the index to give for each element of the source, in dense rows."""
    rows = rows_in(block, source.length)
    row_bits, lane_bits = rows.bit_length() - 1, (block.threads // rows).bit_length() - 1
    shifts = (0, lane_bits) if out.is_dense else (row_bits, 0)
    given: list[Word] = [origins.pointer, origins.dtype.itemsize] if origins else [0, 0]
    builder.launch(
        ["sort/network.cuh"],
        template("sorting::Network", source.keys, block.threads, block.items),
        [*source.words(), *out.words(), *given, source.rows, lane_bits, *shifts],
        blocks=ceil_div(source.rows, rows),
        threads=block.threads,
        shared=_shared(source, block),
        resident=RESIDENT_THREADS // block.threads if source.dtype.itemsize <= 4 else 0,
    )
