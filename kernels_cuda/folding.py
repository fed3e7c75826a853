"""Plans the reduction skeleton, which other families also use."""

import math
from typing import NamedTuple

from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT, Layout, Shape
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    ceil_div,
    coalesced,
    index_type,
    joined,
    pack_width,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.source import Source, States

THREADS = 256
BLOCKS_TO_FILL_DEVICE = 1024
COLUMN_BLOCKS = 4 * 132
"""Blocks of columns run long, so all should be resident at once: four to each of 132 SMs."""
COLUMN_PACKS = 64
MIN_STEPS = 16
"""A thread folds at least this many packs before the work is worth spreading further."""


class Fold(NamedTuple):
    function: str
    dtype: DType
    """That of the values that it takes."""
    divisor: float = 1.0
    is_positional: bool = False
    """Whether its result is an index, so that the dimensions must keep their order."""

    def state(self, index: str) -> str:
        return template("StateOf", self.function, self.dtype, index)

    def room(self) -> int:
        """The most bytes that a state takes."""
        return 4 * max(self.dtype.itemsize, 4)

    def states(self, builder: Builder, shape: Shape, index: str, like: Source) -> Source:
        """New scratch space for so many states."""
        space = builder.scratch((math.prod(shape) * self.room(),), "uint8")
        states, layout = States(self.state(index), space.pointer), Layout.dense(shape, space.dtype)
        return Source("Identity", [states], [layout], like.headers)


class Walk(NamedTuple):
    """The order in which a kernel visits its source."""

    source: Source
    """With the dimensions that packs run along last."""
    along_folded: bool
    width: int
    kept: Layout
    folded: Layout
    """Both count packs, where packs run along them."""


def fold_into(builder: Builder, out: Buffer, fold: Fold, source: Source, dims: Shape) -> None:
    """Folds these dimensions of a source into a dense `out`."""
    index = index_type(*source.layouts, out.layout)
    walk = _walk(source, dims, fold)
    lanes = _lanes(walk)
    tiles = ceil_div(walk.kept.size, THREADS // lanes)
    blocks = BLOCKS_TO_FILL_DEVICE if walk.along_folded else COLUMN_BLOCKS
    splits = min(blocks // tiles, walk.folded.size // (lanes * MIN_STEPS))

    def launch(function: str, target: Word, walk: Walk, splits: int) -> None:
        source, along_folded, width, kept, folded = walk
        (reader, operands), lanes = source.spelled(width), _lanes(walk)
        types = (function, reader, fold.state(index), fold.room(), out.dtype)
        words: list[Word] = [target, kept.size, folded.size, lanes.bit_length() - 1, splits]
        builder.launch(
            ["reduce.cuh", *source.headers],
            template("Reduce", *types, kept.ndim, folded.ndim, along_folded, width, index),
            [*words, fold.divisor, *kept.shape, *folded.shape, *operands],
            blocks=ceil_div(kept.size, THREADS // lanes) * splits,
            threads=THREADS,
            preamble=source.preamble,
        )

    if splits <= 1:
        launch(fold.function, out.pointer, walk, 1)
        return
    parts = fold.states(builder, (splits, out.layout.size), index, source)
    launch(fold.function, parts.start(), walk, splits)
    kept, folded = parts.layouts[0].take([1]), parts.layouts[0].take([0])
    launch(template("Merging", fold.function), out.pointer, Walk(parts, False, 1, kept, folded), 1)


def fold_last(builder: Builder, out: Buffer, function: str, source: Source, dtype: DType) -> None:
    """Folds the last dimension of a source, whose values have that dtype."""
    fold_into(builder, out, Fold(function, dtype), source, (source.layouts[0].ndim - 1,))


def _walk(source: Source, dims: Shape, fold: Fold) -> Walk:
    lead = source.heaviest()
    strides = source.layouts[lead].strides
    kept_dims = [d for d in range(len(strides)) if d not in dims]
    folded_dims = dims if fold.is_positional else sorted(dims, key=lambda d: -distance(strides[d]))
    all_kept = coalesced(*(layout.take(kept_dims) for layout in source.layouts))
    all_folded = coalesced(*(layout.take(folded_dims) for layout in source.layouts))
    kept, folded = all_kept[lead], all_folded[lead]
    nearer = distance(folded.strides[-1]) <= distance(kept.strides[-1])
    if kept.size == 1 or (folded.size > 1 and nearer):
        source = source.over([*map(joined, all_kept, all_folded)])
        width = _width(source, fold)
        return Walk(source, True, width, kept, in_packs(folded, width))
    source = source.over([*map(joined, all_folded, all_kept)])
    width = _width(source, fold)
    return Walk(source, False, width, in_packs(kept, width), folded)


def distance(stride: int) -> float:
    """A dimension that only repeats is the worst one to run along: it has nothing to load."""
    return abs(stride) or math.inf


def _width(source: Source, fold: Fold) -> int:
    loaded = [layout.dtype for layout in source.moving()] or [fold.dtype]
    width = min(pack_width(*loaded, fold.dtype), ALIGNMENT // min(x.itemsize for x in loaded), 8)
    return width if source.suits_packs(width) else 1


def in_packs(layout: Layout, width: int) -> Layout:
    return layout.narrow(layout.ndim - 1, 0, layout.shape[-1] // width, width)


def _lanes(walk: Walk) -> int:
    """Threads with more to fold spend less on joining their states, if there are enough of them."""
    kept, folded = walk.kept.size, walk.folded.size
    filling = power_of_two_above(ceil_div(BLOCKS_TO_FILL_DEVICE * THREADS, kept))
    most = power_of_two_above(ceil_div(folded, 2 if walk.along_folded else 4))
    if walk.along_folded:
        steps = MIN_STEPS * (2 if walk.width == 1 else 1)
        usual = max(power_of_two_above(ceil_div(folded, steps)), 32 if walk.width == 1 else 8)
        return min(max(usual, filling), most, THREADS)
    return min(THREADS // min(power_of_two_above(kept), COLUMN_PACKS), filling, most)
