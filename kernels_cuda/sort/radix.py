"""Plans the radix sort of long rows, and the radix selection of their first k."""

from collections.abc import Sequence
from typing import NamedTuple

from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.sort.rows import Sorted, Unsorted, entry_bytes

RADIX = 256
THREADS = 256
ITEMS = 16
RESIDENT = 4
"""Blocks of `Scatter` on a multiprocessor, for keys and places of up to 32 bits."""
COUNT_RESIDENT = 5
SPANS = 2048
"""About this many blocks count digits, each in a run of tiles."""
MAX_NARROW = 2**32 - 2**16
"""The longest row whose places are 32-bit."""

_HEADERS = ["sort/radix.cuh"]


class Digits(NamedTuple):
    struct: str
    words: list[Word]

    @classmethod
    def byte(cls, shift: int, mask: int = 0) -> "Digits":
        return cls("sorting::ByByte", [shift, mask])


class Passes:
    """Launches passes over rows of one shape, which share their tables of counts."""

    def __init__(self, builder: Builder, source: Unsorted, original: Unsorted) -> None:
        self._builder, self._original, self._rows = builder, original, source.rows
        self._place = "uint32" if original.length <= MAX_NARROW else "uint64"
        self._tiles = ceil_div(source.length, THREADS * ITEMS)
        self._span_tiles = ceil_div(self._tiles, ceil_div(SPANS, source.rows))
        self._spans = ceil_div(self._tiles, self._span_tiles)
        self._before_tile, *self._sums = (
            self.places(parts * RADIX).pointer
            for parts in (self._tiles, self._spans, self._spans, 1)
        )
        if self._spans == 1:
            self._sums[2] = self._sums[0]

    def places(self, length: int) -> Buffer:
        dtype = "uint32" if self._place == "uint32" else "int64"
        return self._builder.scratch((self._rows, length), dtype)

    def entries(self, length: int) -> Sorted:
        keys = self._builder.scratch((self._rows, length), self._original.dtype)
        return Sorted(keys, self.places(length))

    def _tables(self, by_tile: bool = True) -> list[Word]:
        sizes = [self._tiles, self._span_tiles, self._spans]
        return [*sizes, self._before_tile if by_tile else 0, *self._sums]

    def count(
        self,
        source: Unsorted,
        digits: Digits,
        *,
        is_first: bool = True,
        by_tile: bool = True,
        narrowing: Sequence[Word] = (0, 0, 0, 0),
    ) -> None:
        launch, tables = self._builder.launch, self._tables(by_tile)
        struct = template(
            "sorting::Count", source.keys, self._place, digits.struct, THREADS * ITEMS
        )
        words = [*source.words(), int(is_first), *digits.words, *tables, *narrowing]
        blocks = self._rows * self._spans
        launch(_HEADERS, struct, words, blocks=blocks, threads=RADIX, resident=COUNT_RESIDENT)
        if self._spans > 1:
            struct = template("sorting::Offsets", self._place)
            launch(_HEADERS, struct, self._tables(), blocks=self._rows * 32, threads=RADIX)

    def scatter(
        self,
        source: Unsorted,
        places: Buffer | None,
        digits: Digits,
        out: Sorted,
        *,
        is_first: bool = True,
        is_last: bool = True,
    ) -> None:
        words = [*source.words(), int(is_first), *digits.words, *self._tables()]
        words += [places.pointer if places else 0, *self._original.words()]
        size = entry_bytes(source.dtype, 4 if self._place == "uint32" else 8)
        self._builder.launch(
            _HEADERS,
            template("sorting::Scatter", source.keys, self._place, digits.struct, THREADS, ITEMS),
            [*words, *out.pointers(), out.kept, int(is_last)],
            blocks=self._rows * self._tiles,
            threads=THREADS,
            shared=size * THREADS * ITEMS,
            resident=RESIDENT * 8 // size,
        )


def sort_by_digits(
    builder: Builder, original: Unsorted, out: Sorted, chosen: Sorted | None = None
) -> None:
    """Sorts the rows, or only what `choose` took from them, into dense results."""
    source = original.over(chosen.values) if chosen and chosen.values else original
    places = chosen.indices if chosen else None
    passes, count = Passes(builder, source, original), source.dtype.itemsize
    spares = [passes.entries(source.length) for _ in range(min(count - 1, 2))]
    for byte in range(count):
        digits, is_first, is_last = Digits.byte(8 * byte), byte == 0, byte == count - 1
        to = out if is_last else spares[byte % 2]
        passes.count(source, digits, is_first=is_first)
        passes.scatter(source, places, digits, to, is_first=is_first, is_last=is_last)
        source, places = source.over(to.values or source.buffer), to.indices


def choose(builder: Builder, source: Unsorted, k: int) -> Sorted:
    """The first `k` of each row and their indices, out of order but for equal values."""
    passes, bits = Passes(builder, source, source), 8 * source.dtype.itemsize
    passes.count(source, Digits.byte(bits - 8), by_tile=False)
    known: Word = 0
    for shift in range(bits - 8, -1, -8):
        found = builder.scratch((source.rows, 2), "int64").pointer
        sides = Digits("sorting::BySide", [found])
        digits = Digits.byte(shift - 8, -1 << shift) if shift else sides
        passes.count(source, digits, by_tile=not shift, narrowing=[known, found, shift, k])
        known = found
    chosen = passes.entries(k)
    passes.scatter(source, None, sides, chosen)
    return chosen
