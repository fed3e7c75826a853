"""Plans `histc`."""

from baracuda_protocol import Histc
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, pack_width
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense, fill
from kernels_cuda.plan import Builder, planner

THREADS = 512
PACKS = 4
MAX_BLOCKS = 528
SHARED_BINS = 8192
"""With more bins than this, a block has no counts of its own."""

_HEADERS = ["sort/histogram.cuh"]


@planner.register
def _histc(request: Histc, builder: Builder) -> None:
    (out,), size = builder.results, request.input.layout.size
    if not size:
        fill(builder, out, 0)
        return
    source, dtype = dense(builder, builder.tensor(request.input)), out.dtype
    blocks = min(MAX_BLOCKS, ceil_div(size, THREADS * PACKS * pack_width(dtype)))
    blocks = max(blocks, size >> 31)  # A block's counts are 32-bit.
    data: list[Word] = [source.pointer, size]
    limits: list[Word] = [*request.limits(), 0, 0]
    if request.checks_data():
        ranges = builder.scratch((blocks, 2), dtype).pointer
        struct = template("sorting::Ranges", dtype, THREADS, PACKS)
        builder.launch(_HEADERS, struct, [*data, ranges], blocks=blocks, threads=THREADS)
        limits = [0.0, 0.0, ranges, builder.status()]
    counts = builder.scratch((request.bins,), "int64")
    fill(builder, counts, 0)
    own_bins = SHARED_BINS if request.bins <= SHARED_BINS else 0
    struct = template("sorting::Histogram", dtype, THREADS, PACKS, own_bins)
    words = [*data, *limits, request.bins, counts.pointer]
    builder.launch(_HEADERS, struct, words, blocks=blocks, threads=THREADS)
    copy_into(builder, out, counts)
