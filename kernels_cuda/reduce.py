"""Plans the reduce family."""

from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout
from baracuda_protocol.reduce import Reduction
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, index_type, pack_width, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder, planner

THREADS = 256
BLOCKS_TO_FILL_DEVICE = 1024
MIN_STEPS = 16
"""A thread folds at least this many packs before the work is worth spreading further."""


class Fold(NamedTuple):
    function: str
    dtype: DType
    """What each element is rounded to."""
    elements: int
    """How many of the request's own elements make one result."""


@planner.register
def _reduction(request: Reduction, builder: Builder) -> None:
    source, (out,) = builder.tensor(request.input), builder.results
    layout, dims = source.layout, request.reduced_dims()
    kept = layout.take([d for d in range(layout.ndim) if d not in dims])
    folded = layout.take(sorted(dims, key=lambda d: -abs(layout.strides[d])))
    fold = Fold(type(request).__name__, out.dtype, folded.size)
    _reduce(builder, fold, out, source.view(*coalesced(kept)), *coalesced(folded))


def _reduce(builder: Builder, fold: Fold, out: Buffer, source: Buffer, folded: Layout) -> None:
    """`source` holds the kept dimensions, and `folded` the others."""
    kept = source.layout
    index = index_type(Layout(kept.shape + folded.shape, kept.strides + folded.strides, kept.dtype))
    nearer = abs(folded.strides[-1]) <= abs(kept.strides[-1])
    along_folded = kept.size == 1 or (folded.size > 1 and nearer)
    width = _width(folded, kept, fold) if along_folded else _width(kept, folded, fold)
    kept, folded = (
        (kept, _in_packs(folded, width)) if along_folded else (_in_packs(kept, width), folded)
    )

    if along_folded:
        lanes = min(power_of_two_above(ceil_div(folded.size, 4)), THREADS)
    else:
        lanes = THREADS // min(power_of_two_above(kept.size), 32)
        lanes = min(lanes, power_of_two_above(ceil_div(folded.size, MIN_STEPS)))
    tiles = ceil_div(kept.size, THREADS // lanes)
    splits = max(min(BLOCKS_TO_FILL_DEVICE // tiles, folded.size // (lanes * MIN_STEPS)), 1)

    wide = dtypes.widened(fold.dtype)
    target = out if splits == 1 else builder.scratch((splits, out.layout.size), wide)
    types = (source.dtype, fold.dtype, target.dtype, splits > 1)
    mapping = (kept.ndim, folded.ndim, along_folded, width, index)
    words: list[Word] = [source.pointer, target.pointer, kept.size, folded.size, lanes, splits]
    words += [fold.elements, *kept.shape, *kept.strides, *folded.shape, *folded.strides]
    struct = template("Reduce", fold.function, *types, *mapping)
    builder.launch(["reduce.cuh"], struct, words, blocks=tiles * splits, threads=THREADS)
    if splits > 1:
        partials, across = target.view(target.layout.take([1])), target.layout.take([0])
        _reduce(builder, fold._replace(dtype=wide), out, partials, across)


def _width(packed: Layout, other: Layout, fold: Fold) -> int:
    width = min(pack_width(packed.dtype, dtypes.widened(fold.dtype)), 16 // packed.dtype.itemsize)
    steps = [*packed.strides[:-1], *(other.strides if other.size > 1 else ())]
    aligned = not any(n % width for n in (packed.offset, packed.shape[-1], *steps))
    return width if aligned and packed.strides[-1] == 1 else 1


def _in_packs(layout: Layout, width: int) -> Layout:
    return layout.narrow(layout.ndim - 1, 0, layout.shape[-1] // width, width)
