"""Plans `sort`, `argsort` and `topk`, by choosing among the ways to order rows."""

from baracuda_protocol.sort import Ordering
from kernels_cuda.geometry import as_rows
from kernels_cuda.map import copy_into
from kernels_cuda.plan import Builder, planner
from kernels_cuda.sort import best, network, radix
from kernels_cuda.sort.rows import Sorted, Unsorted

MIN_ROWS_ACROSS = 4
"""A block that has fewer rows side by side wastes most of each sector, so they are transposed."""
MIN_TRANSPOSED = 2**18
"""A smaller tensor is served by the cache, whichever way it is read."""
MIN_CHOSEN = 4097
"""Shorter rows are sorted whole, however few of them are kept."""
MAX_CHOSEN_SHARE = 0.5
MAX_CHOSEN_SHARE_IN_BLOCK = 0.125


@planner.register
def _ordering(request: Ordering, builder: Builder) -> None:
    buffers = builder.tensor(request.rows()), *builder.results
    given, *values, indices = (x.view(as_rows(x.layout, request.axis())) for x in buffers)
    source = Unsorted(given, request.is_descending())
    sort_rows(builder, source, Sorted(values[0] if values else None, indices))


def sort_rows(builder: Builder, source: Unsorted, out: Sorted) -> None:
    block = network.block_for(source)
    share = MAX_CHOSEN_SHARE_IN_BLOCK if block else MAX_CHOSEN_SHARE
    if best.suits(source, out.kept):
        best.choose_few(builder, source.readable(builder), out)
    elif source.length >= MIN_CHOSEN and out.kept <= share * source.length:
        source = source.readable(builder)
        _sort_all(builder, source, out, radix.choose(builder, source, out.kept))
    else:
        _sort_all(builder, source, out)


def _sort_all(
    builder: Builder, source: Unsorted, out: Sorted, chosen: Sorted | None = None
) -> None:
    """Sorts the rows, or what was chosen from them."""
    rows = source.over(chosen.values) if chosen and chosen.values else source
    block = network.block_for(rows)
    strided = block is not None and (
        rows.buffer.layout.size < MIN_TRANSPOSED
        or network.rows_in(block, rows.length) >= MIN_ROWS_ACROSS
    )
    to = out if strided or out.is_dense else _dense_like(builder, out)
    if block:
        rows = rows.readable(builder, strided=strided)
        network.sort_in_blocks(builder, block, rows, to, chosen.indices if chosen else None)
    else:
        radix.sort_by_digits(builder, source.readable(builder), to, chosen)
    for result, staged in zip(out, to, strict=True):
        if result and staged and result is not staged:
            copy_into(builder, result, staged)


def _dense_like(builder: Builder, out: Sorted) -> Sorted:
    shape = out.indices.layout.shape
    values = builder.scratch(shape, out.values.dtype) if out.values else None
    return Sorted(values, builder.scratch(shape, out.indices.dtype))
