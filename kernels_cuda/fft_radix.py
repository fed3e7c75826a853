"""Plans our own transforms along one axis, in single precision, for some powers of two.

cuFFT reads columns in narrow strips. Along rows it needs a callback to scale, and a copy of the
input for a real result. Each planner says whether its kernel suits, and so has been planned.
"""

from baracuda_protocol import dtypes
from baracuda_protocol.fft import Transform
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, is_packable, joined
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder

LENGTHS = (256, 512, 1024, 2048, 4096)
WIDTH = 16
"""So many columns are one cache line."""
POINTS_A_THREAD = 16
MIN_THREADS, MAX_THREADS, RESIDENT_THREADS = 128, 512, 1024
PAIR = 8
"""The bytes of a complex number, or of two neighbouring real ones."""


def transform_rows(request: Transform, builder: Builder) -> bool:
    (out,), signal, (wanted, _) = builder.results, builder.tensor(request.input), request.sides()
    fits = (signal.layout.shape, signal.dtype) == (wanted.shape, wanted.dtype)
    is_single = dtypes.complex_of(signal.dtype).itemsize == PAIR
    if not fits or not is_single or request.axes() != (wanted.ndim - 1,):
        return False
    points, is_odd = divmod(request.points()[0], 2 if request.is_real else 1)
    if is_odd or points not in LENGTHS:
        return False
    words: list[Word] = []
    for side in (signal, out):
        (starts,) = coalesced(side.layout.take(range(wanted.ndim - 1)))
        width = PAIR // side.dtype.itemsize
        if starts.ndim != 1 or not is_packable(side.layout, width):
            return False
        words += [side.pointer, starts.strides[0] // width]
    team = points // POINTS_A_THREAD
    rows_here = ceil_div(MIN_THREADS, team)
    builder.launch(
        ["fft_rows.cuh"],
        template("fft::Rows", points, rows_here, request.is_real, request.inverse),
        [*words, starts.size, request.scale()],
        blocks=ceil_div(starts.size, rows_here),
        threads=rows_here * team,
        shared=rows_here * POINTS_A_THREAD * (team + 1) * PAIR,
        resident=RESIDENT_THREADS // (rows_here * team),
    )
    return True


def transform_columns(request: Transform, builder: Builder) -> bool:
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
