"""Plans the reduce family."""

import math
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT, Layout
from baracuda_protocol.reduce import Reduction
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
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Source

THREADS = 256
BLOCKS_TO_FILL_DEVICE = 1024
MIN_STEPS = 16
"""A thread folds at least this many packs before the work is worth spreading further."""


class Fold(NamedTuple):
    function: str
    dtype: DType
    """What the totals are computed in."""
    elements: int
    """How many of the request's own elements make one result."""


class Walk(NamedTuple):
    """The order in which a kernel visits its source."""

    source: Source
    """With the dimensions that packs run along last."""
    along_folded: bool
    width: int
    kept: Layout
    folded: Layout
    """Both count packs, where packs run along them."""


@planner.register
def _reduction(request: Reduction, builder: Builder) -> None:
    reduce(request, builder, Source.plain(builder.tensor(request.input), builder.results[0].dtype))


def reduce(request: Reduction, builder: Builder, source: Source) -> None:
    """`source` stands for the request's input, converted to the dtype of the result."""
    (out,), dims = builder.results, request.reduced_dims()
    elements = math.prod(request.input.shape[d] for d in dims)
    fold = Fold(type(request).__name__, dtypes.widened(out.dtype), elements)
    _launch(builder, fold, out, _walk(source, dims, fold))


def fold_last(builder: Builder, out: Buffer, function: str, source: Source, dtype: DType) -> None:
    """Folds the last dimension of a source, whose values have that dtype, into a dense `out`."""
    shape = source.layouts[0].shape
    fold = Fold(function, dtype, shape[-1])
    _launch(builder, fold, out, _walk(source, (len(shape) - 1,), fold))


def _walk(source: Source, dims: tuple[int, ...], fold: Fold) -> Walk:
    lead = source.heaviest()
    strides = source.layouts[lead].strides
    kept_dims = [d for d in range(len(strides)) if d not in dims]
    folded_dims = sorted(dims, key=lambda d: -_distance(strides[d]))
    all_kept = coalesced(*(layout.take(kept_dims) for layout in source.layouts))
    all_folded = coalesced(*(layout.take(folded_dims) for layout in source.layouts))
    kept, folded = all_kept[lead], all_folded[lead]
    nearer = _distance(folded.strides[-1]) <= _distance(kept.strides[-1])
    if kept.size == 1 or (folded.size > 1 and nearer):
        source = source.over([*map(joined, all_kept, all_folded)])
        width = _width(source, fold)
        return Walk(source, True, width, kept, _in_packs(folded, width))
    source = source.over([*map(joined, all_folded, all_kept)])
    width = _width(source, fold)
    return Walk(source, False, width, _in_packs(kept, width), folded)


def _distance(stride: int) -> float:
    """A dimension that only repeats is the worst one to run along: it has nothing to load."""
    return abs(stride) or math.inf


def _width(source: Source, fold: Fold) -> int:
    loaded = [layout.dtype for layout in source.moving()] or [fold.dtype]
    width = min(pack_width(*loaded, fold.dtype), ALIGNMENT // min(x.itemsize for x in loaded))
    return width if source.suits_packs(width) else 1


def _in_packs(layout: Layout, width: int) -> Layout:
    return layout.narrow(layout.ndim - 1, 0, layout.shape[-1] // width, width)


def _lanes(walk: Walk) -> int:
    if walk.along_folded:
        return min(power_of_two_above(ceil_div(walk.folded.size, 4)), THREADS)
    lanes = THREADS // min(power_of_two_above(walk.kept.size), 32)
    return min(lanes, power_of_two_above(ceil_div(walk.folded.size, MIN_STEPS)))


def _launch(builder: Builder, fold: Fold, out: Buffer, walk: Walk) -> None:
    source, along_folded, width, kept, folded = walk
    lanes = _lanes(walk)
    tiles = ceil_div(kept.size, THREADS // lanes)
    splits = max(min(BLOCKS_TO_FILL_DEVICE // tiles, folded.size // (lanes * MIN_STEPS)), 1)
    target = out if splits == 1 else builder.scratch((splits, out.layout.size), fold.dtype)

    reader, operands = source.spelled(width)
    types = (reader, fold.dtype, target.dtype, splits > 1)
    mapping = (kept.ndim, folded.ndim, along_folded, width, index_type(*source.layouts, out.layout))
    words: list[Word] = [target.pointer, kept.size, folded.size, lanes, splits, fold.elements]
    builder.launch(
        ["reduce.cuh", *source.headers],
        template("Reduce", fold.function, *types, *mapping),
        [*words, *kept.shape, *folded.shape, *operands],
        blocks=tiles * splits,
        threads=THREADS,
        preamble=source.preamble,
    )
    if splits > 1:
        partials = Source.plain(target, fold.dtype)._replace(headers=source.headers)
        _launch(builder, fold, out, _walk(partials, (0,), fold))
