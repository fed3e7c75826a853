"""Composites of the vision family."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.steps import widened
from baracuda_actor.tensor import Tensor
from baracuda_protocol import (
    AffineGrid,
    Linspace,
    Operand,
    PixelShuffle,
    PixelUnshuffle,
    Request,
    Unfold,
    dtypes,
)
from baracuda_protocol.blas_convolution import ConvolutionStep, DepthwiseConv2d, UngroupedConv2d
from baracuda_protocol.vision_windows import Axis, Convolution, Windowed


def _shaped(request: Request, result: Tensor) -> Tensor:
    return ops.reshape(result, request.infer()[0].shape)


@compose.register
def _pixel_shuffle(request: PixelShuffle) -> Any:
    (*batch, channels, height, width), r = request.input.shape, request.upscale_factor
    shape = math.prod(batch), channels // r**2, r, r, height, width
    return _shaped(request, ops.reshape(request.input, shape).permute(0, 1, 4, 2, 5, 3).clone())


@compose.register
def _pixel_unshuffle(request: PixelUnshuffle) -> Any:
    (*batch, channels, height, width), r = request.input.shape, request.downscale_factor
    shape = math.prod(batch), channels, height // r, r, width // r, r
    return _shaped(request, ops.reshape(request.input, shape).permute(0, 1, 3, 5, 2, 4).clone())


@compose.register
def _affine_grid(request: AffineGrid) -> Any:
    theta = widened(request.theta)[:, None, None]

    def centres(count: int) -> Any:
        last = 1 if request.align_corners and count > 1 else (count - 1) / count
        return theta.owner.submit(Linspace(-last, last, count, dtype=theta.dtype))

    y, x = centres(request.size[2])[:, None, None], centres(request.size[3])[:, None]
    return ops.cast(theta[..., 0] * x + theta[..., 1] * y + theta[..., 2], request.theta.dtype)


def _padded(request: Windowed) -> Operand:
    margins = [n for axis in reversed(request.axes()) for n in (axis.before, axis.after)]
    return ops.pad(request.input, margins) if any(margins) else request.input


def _windows(request: Windowed, x: Operand) -> Tensor:
    """A view of the padded input: the channels, the places within a window, and the windows."""
    view, first = x, x.ndim - request.rank()
    for dim, axis in enumerate(request.axes(), first):
        view = ops.sliding_window(view, dim, axis.span, axis.stride)[..., :: axis.dilation]
    return ops.permute(view, [*range(first), *range(x.ndim, view.ndim), *range(first, x.ndim)])


def _within(request: Windowed) -> list[int]:
    """The dimensions of `_windows` that lie within one."""
    return [*range(-2 * request.rank(), -request.rank())]


@compose.register
def _unfold(request: Unfold) -> Any:
    return _shaped(request, _windows(request, _padded(request)).clone())


@compose.register
def _convolution(request: Convolution) -> Any:
    name = dtypes.name_of(request.input.dtype)
    if _is_depthwise(request) and name in DepthwiseConv2d.accepts:
        return _as_step(DepthwiseConv2d, request)
    if request.groups == 1 and name in UngroupedConv2d.accepts:
        return _as_step(UngroupedConv2d, request)
    return by_windows(request)


def by_windows(request: Convolution) -> Tensor:
    """Of ops that each have a backward."""
    windows = _windows(request, _padded(request))
    result = (_sum_of_products if _is_depthwise(request) else _matrix_product)(request, windows)
    if request.bias is not None:
        result = result + ops.reshape(request.bias, (-1, *[1] * request.rank()))
    return ops.cast(result, request.input.dtype)


def _is_depthwise(request: Convolution) -> bool:
    return request.weight.shape[:2] == (request.groups, 1)


def _as_step(kind: type[ConvolutionStep], request: Convolution) -> Tensor:
    """A signal is an image of one row."""
    y, x = [Axis(length=1, size=1, stride=1), *request.axes()][-2:]
    images = math.prod(request.batch()), request.channels(), y.length, x.length
    step = kind(
        ops.reshape(request.input, images),
        ops.reshape(request.weight, (*request.weight.shape[:2], y.size, x.size)),
        request.bias,
        (y.stride, x.stride),
        "same" if request.padding == "same" else (y.before, x.before),
        (y.dilation, x.dilation),
    )
    return _shaped(request, request.input.owner.submit(step))


def _matrix_product(request: Convolution, windows: Tensor) -> Tensor:
    groups, count = request.groups, math.prod(request.counts())
    weight = ops.reshape(request.weight, (groups, request.weight.shape[0] // groups, -1))
    columns = windows.reshape(*request.batch(), groups, weight.shape[-1], count)
    return _shaped(request, weight @ columns)


def _sum_of_products(request: Convolution, windows: Tensor) -> Tensor:
    """With a group for each channel, the matrices would have only one row."""
    weight = ops.reshape(request.weight, (-1, *request.weight.shape[2:], *[1] * request.rank()))
    return ops.sum(widened(windows) * widened(weight), _within(request))
