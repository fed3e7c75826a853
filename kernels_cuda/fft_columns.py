"""Plans our own transform down the columns of matrices, which cuFFT reads in narrow strips."""

from baracuda_protocol import dtypes
from baracuda_protocol.fft import Transform
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, joined
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder

LENGTHS = (256, 512, 1024, 2048, 4096)
WIDTH = 16
"""So many columns are one cache line."""
POINTS_A_THREAD = 16
MAX_THREADS, RESIDENT_THREADS = 512, 1024


def transform_columns(request: Transform, builder: Builder) -> bool:
    """Says whether the kernel suits the request, and so has been planned."""
    (out,), signal = builder.results, builder.tensor(request.input)
    is_plain = dtypes.name_of(signal.dtype) == "complex64" and not request.is_real
    if not is_plain or len(request.axes()) != 1 or signal.layout.shape != out.layout.shape:
        return False
    source, target = (_as_matrices(x.layout, *request.axes()) for x in (signal, out))
    if source.ndim != 3 or source.strides[2] != 1:
        return False
    count, points, columns = source.shape
    team = points // POINTS_A_THREAD * WIDTH
    blocks = ceil_div(team, MAX_THREADS)
    if points not in LENGTHS or columns < WIDTH or (blocks > 1 and not builder.is_hopper):
        return False
    tiles, threads = ceil_div(columns, WIDTH), team // blocks
    words: list[Word] = [signal.pointer, *source.strides[:2], out.pointer, *target.strides[:2]]
    builder.launch(
        ["fft_columns.cuh"],
        template("fft::Columns", points, WIDTH, blocks),
        [*words, columns, tiles, int(request.inverse), request.scale()],
        blocks=count * tiles * blocks,
        threads=threads,
        shared=threads * POINTS_A_THREAD * out.dtype.itemsize,
        resident=RESIDENT_THREADS // threads,
        cluster=blocks,
    )
    return True


def _as_matrices(layout: Layout, axis: int) -> Layout:
    """It has three dimensions if those before the axis merge, and so do those after it."""
    (before,) = coalesced(layout.take(range(axis)))
    (after,) = coalesced(layout.take(range(axis + 1, layout.ndim)))
    return joined(joined(before, layout.take([axis])), after)
