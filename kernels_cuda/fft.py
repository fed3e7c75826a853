"""Plans Fourier transforms on cuFFT, which is given rows and writes dense rows."""

from baracuda_protocol import dtypes
from baracuda_protocol.fft import Transform
from kernels_cuda.calls import Fourier
from kernels_cuda.geometry import coalesced
from kernels_cuda.map import copy_into, fill, map_into, padded_copy
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Input

MAX_ELEMENTS = 2**30
"""Larger batches are cut up, because past 32 bits cuFFT takes only lengths with small factors."""


@planner.register
def _transform(request: Transform, builder: Builder) -> None:
    source, out = (
        buffer.view(buffer.layout.move_last(request.axis()))
        for buffer in (builder.tensor(request.input), builder.results[0])
    )
    source = _source_rows(builder, request, source)
    rows = out if out.layout.is_contiguous else builder.scratch(out.layout.shape, out.dtype)
    _transform_rows(builder, request, source, rows)
    if request.scale() != 1:
        scale = Constant.of(request.scale(), dtypes.real_of(out.dtype))
        inputs: list[Input] = [rows, scale]
        map_into(builder, out, "Scale", inputs)
    elif rows is not out:
        copy_into(builder, out, rows)


def _source_rows(builder: Builder, request: Transform, source: Buffer) -> Buffer:
    length, dtype = request.source()
    if dtypes.is_complex(request.target()[1]):
        usable = source.dtype == dtype and _is_rows(source, length)
        return source if usable else padded_copy(builder, source, length, dtype)
    # cuFFT overwrites this input, and is undefined unless it is exactly Hermitian.
    rows = padded_copy(builder, source, length, dtype)
    starts = rows.layout.take(range(rows.layout.ndim - 1))
    strides = tuple(2 * stride for stride in starts.strides)
    imaginary = starts._replace(strides=strides, dtype=dtypes.real_of(dtype), offset=1)
    ends = 1 if request.points() % 2 else 2
    fill(builder, rows.view(imaginary.insert(starts.ndim, ends, 2 * (length - 1))), 0)
    return rows


def _is_rows(buffer: Buffer, length: int) -> bool:
    """Whether the rows are evenly spaced, long enough, and aligned as complex numbers."""
    layout = buffer.layout
    (starts,) = coalesced(layout.take(range(layout.ndim - 1)))
    spaced = starts.size == 1 or (starts.ndim == 1 and starts.strides[0] >= length)
    aligned = layout.byte_offset % dtypes.complex_of(layout.dtype).itemsize == 0
    return spaced and aligned and layout.strides[-1] == 1 and layout.shape[-1] >= length


def _transform_rows(builder: Builder, request: Transform, source: Buffer, target: Buffer) -> None:
    (starts,) = coalesced(source.layout.take(range(source.layout.ndim - 1)))
    points, (length, _), width = request.points(), request.source(), target.layout.shape[-1]
    stride = starts.strides[0] if starts.size > 1 else length
    step = max(MAX_ELEMENTS // max(stride, points) // 2 * 2, 2)  # Even, to keep the alignment.
    builder.flops += 5 * starts.size * points * points.bit_length()
    for first in range(0, starts.size, step):
        builder.add(
            Fourier(
                points,
                batch=min(step, starts.size - first),
                inverse=request.inverse,
                source=source.pointer.moved(first * stride * source.dtype.itemsize),
                source_dtype=source.dtype,
                source_length=length,
                source_stride=stride,
                target=target.pointer.moved(first * width * target.dtype.itemsize),
                target_dtype=target.dtype,
                target_length=width,
            )
        )
