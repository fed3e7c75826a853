"""Plans a convolution of halves: by Hopper's own kernel, or as a product with stored windows."""

import math
from typing import NamedTuple

from baracuda_protocol.blas_convolution import UngroupedConv2d
from baracuda_protocol.vision_windows import Axis
from kernels_cuda.blas import multiply
from kernels_cuda.calls import TensorMap, Word
from kernels_cuda.geometry import MULTIPROCESSORS, ceil_div, index_type, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, fill, map_into, padded_copy, reshaped
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.tensor_maps import MAX_STEP, is_mappable

PACK = 8
SLAB = 64
"""The channels in a step of Hopper's kernel."""
FEW_CHANNELS = 16
"""With no more, a step of one tap would be nearly all zeros."""
MAX_SPAN = 128
"""Of a window in an im2col map of images. Their padding must be less."""
MAX_COUNT = 2**30
"""Hopper's kernel counts pixels, weights and coordinates in 32 bits."""
SHARED_BYTES = 220 * 1024
TILE_OVERHEAD = 32
"""What a tile costs whatever its width, in pixels."""


class Problem(NamedTuple):
    """Both tensors have their channels last."""

    images: Buffer
    weight: Buffer
    y: Axis
    x: Axis


@planner.register
def _ungrouped_conv2d(request: UngroupedConv2d, builder: Builder) -> None:
    images, weight = builder.tensor(request.input), builder.tensor(request.weight)
    bias = None if request.bias is None else builder.tensor(request.bias)
    if builder.is_hopper and _suits_hopper(request):
        _hopper(builder, _for_maps(builder, images, weight, *request.axes()), bias)
    else:
        _portable(builder, _windows(builder, images, request.axes()), weight, bias)


def _portable(builder: Builder, windows: Buffer, weight: Buffer, bias: Buffer | None) -> None:
    (out,), depth = builder.results, math.prod(weight.layout.shape[1:])
    batch, filters, *plane = out.layout.shape
    columns = reshaped(builder, windows, (batch, depth, math.prod(plane)))
    multiply(builder, out, reshaped(builder, weight, (filters, depth)), columns)
    if bias is not None:
        planes = bias.view(bias.layout.insert(1).insert(2))
        map_into(builder, out, "Add", [out, planes, Constant.of(1, out.dtype)])


def _windows(builder: Builder, images: Buffer, axes: list[Axis]) -> Buffer:
    """A view of the padded images: the channels, the places within a window, and the windows."""
    padded = _padded(builder, images, axes)
    layout = padded.layout
    for dim, axis in enumerate(axes, 2):
        starts = layout.narrow(dim, 0, axis.windows, axis.stride).take([dim])
        layout = layout.narrow(dim, 0, axis.size, axis.dilation)
        layout = layout.insert(layout.ndim, *starts.shape, *starts.strides)
    return padded.view(layout)


def _padded(builder: Builder, images: Buffer, axes: list[Axis]) -> Buffer:
    if not any(axis.before or axis.after for axis in axes):
        return images
    lengths = [axis.padded for axis in axes]
    padded = builder.scratch((*images.layout.shape[:2], *lengths), images.dtype)
    inside = padded.layout
    for dim, axis in enumerate(axes, 2):
        inside = inside.narrow(dim, axis.before, axis.length)
    fill(builder, padded, 0)
    copy_into(builder, padded.view(inside), images)
    return padded


def _suits_hopper(request: UngroupedConv2d) -> bool:
    y, x = request.axes()
    batch, channels, *_ = request.input.shape
    counts = batch * y.windows * x.windows, request.weight.layout.size, y.padded, x.padded
    can_map = _fits_map(y) and (_fits_map(x) or _joins_taps(channels, x))
    return can_map and max(counts) < MAX_COUNT and not _is_plain_product(request)


def _fits_map(axis: Axis) -> bool:
    return axis.stride <= MAX_STEP and axis.span <= MAX_SPAN and axis.before < MAX_SPAN


def _joins_taps(channels: int, axis: Axis) -> bool:
    return channels <= FEW_CHANNELS and axis.size > 1


def _is_plain_product(request: UngroupedConv2d) -> bool:
    """Whether the images are their own windows, in aligned rows that cuBLAS reads as they lie."""
    if any(axis.size > 1 or axis.stride > 1 or axis.before for axis in request.axes()):
        return False
    *outer, height, width = request.input.shape
    planes = request.input.layout.reshape((*outer, height * width))
    return planes is not None and is_packable(planes, PACK) and height * width % PACK == 0


def _for_maps(builder: Builder, images: Buffer, weight: Buffer, y: Axis, x: Axis) -> Problem:
    images, weight = (one.view(one.layout.move_last(1)) for one in (images, weight))
    if not _joins_taps(images.layout.shape[-1], x):
        return Problem(_in_packs(builder, images), _in_packs(builder, weight), y, x)
    images = _taps_as_channels(builder, images, x)
    weight = _taps_as_channels(builder, weight, Axis(length=x.size, size=x.size, stride=1))
    return Problem(images, weight, y, Axis(length=x.windows, size=1, stride=1))


def _in_packs(builder: Builder, buffer: Buffer) -> Buffer:
    channels = buffer.layout.shape[-1]
    if channels % PACK == 0 and is_mappable(buffer.layout):
        return buffer
    return padded_copy(builder, buffer, ceil_div(channels, PACK) * PACK, buffer.dtype)


def _taps_as_channels(builder: Builder, source: Buffer, axis: Axis) -> Buffer:
    *rows, length, channels = source.layout.shape
    sizes = (*rows, axis.windows, ceil_div(axis.size * channels, PACK))
    out = builder.scratch((*sizes[:-1], PACK * sizes[-1]), source.dtype)
    words: list[Word] = [out.pointer, math.prod(sizes), *sizes, *source.strided()]
    builder.launch(
        ["convolution/taps.cuh"],
        template("TapsAsChannels", index_type(source.layout, out.layout)),
        [*words, length, channels, *_axis_words(axis)],
        blocks=ceil_div(math.prod(sizes), 256),
        threads=256,
    )
    return out


def _axis_words(axis: Axis) -> list[Word]:
    return [axis.size, axis.stride, axis.dilation, axis.before]


def _hopper(builder: Builder, problem: Problem, bias: Buffer | None) -> None:
    (out,), (_, weight, y, x) = builder.results, problem
    batch, filters, *_ = out.layout.shape
    plane = y.windows * x.windows
    height, width = _tile(filters, pixels := batch * plane)
    words: list[Word] = [out.pointer]
    words += [0, 0] if bias is None else bias.strided()
    words += [pixels, filters, weight.layout.shape[-1]]
    words += [y.windows, *_axis_words(y), x.windows, *_axis_words(x)]
    pack = next(size for size in (PACK, PACK // 2, 1) if plane % size == 0)
    weights = builder.tensor_map(weight, (height, 1, 1, SLAB), swizzle=2 * SLAB)
    builder.flops += 2 * pixels * weight.layout.size
    builder.launch(
        ["convolution/hopper.cuh"],
        template("HopperConvolution", out.dtype, height, width, pack, SHARED_BYTES),
        words,
        blocks=ceil_div(filters, height) * ceil_div(pixels, width),
        threads=288,
        shared=SHARED_BYTES,
        resident=1,
        maps=[weights, _map_of_windows(builder, problem, width)],
        persistent=True,
    )


def _tile(filters: int, pixels: int) -> tuple[int, int]:
    """A wide one loads less for each product, but may leave multiprocessors idle in the end."""

    def cost(width: int) -> int:
        tiles = ceil_div(filters, 128) * ceil_div(pixels, width)
        return ceil_div(tiles, MULTIPROCESSORS) * (width + TILE_OVERHEAD)

    return (64, 256) if filters <= 64 else (128, min(256, 128, key=cost))


def _map_of_windows(builder: Builder, problem: Problem, pixels: int) -> TensorMap:
    """A map only bounds the windows' corners, so more padding after is as a shorter window."""
    axes = problem.y, problem.x
    return builder.tensor_map(
        problem.images,
        (pixels, SLAB),
        swizzle=2 * SLAB,
        window=[axis.span - (axis.after - axis.before) for axis in axes],
        padding=[axis.before for axis in axes],
        stride=[axis.stride for axis in axes],
    )
