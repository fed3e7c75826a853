"""Gradients of the ops that pool, resize and sample the planes of images."""

from typing import Any

import baracuda_protocol as messages
from baracuda_actor.gradients.rules import Gradients, check_seeded, rule, selective_rule
from baracuda_actor.tensor import Tensor
from baracuda_protocol.vision_pools import (
    AdaptiveAvgPool,
    AdaptiveAvgPoolBackward,
    AdaptiveMaxPool,
    AdaptiveMaxPoolBackward,
    FractionalMaxPool,
    FractionalMaxPoolBackward,
)
from baracuda_protocol.vision_sampling import GridSampleBackward, InterpolateBackward


def _spread(grad: Tensor, backward: messages.Request) -> Any:
    """With no windows the gradient is zeros."""
    return grad.owner.submit(backward) if grad.layout.size else None


@rule(messages.AdaptiveAvgPool1d, messages.AdaptiveAvgPool2d, messages.AdaptiveAvgPool3d)
def _average(request: AdaptiveAvgPool, grad: Tensor) -> Gradients:
    return {"input": _spread(grad, AdaptiveAvgPoolBackward(grad, request.lengths()))}


@rule(messages.AdaptiveMaxPool1d, messages.AdaptiveMaxPool2d, messages.AdaptiveMaxPool3d)
def _adaptive_peaks(request: AdaptiveMaxPool, grad: Tensor | None, *_: Any) -> Gradients:
    if grad is None:
        return {"input": None}
    return {"input": _spread(grad, AdaptiveMaxPoolBackward(request.input, grad, request.rank))}


@rule(messages.FractionalMaxPool2d, messages.FractionalMaxPool3d)
def _fractional_peaks(request: FractionalMaxPool, grad: Tensor | None, *_: Any) -> Gradients:
    found = dict.fromkeys(["input", "_random_samples"])
    if grad is None:
        return found
    if (samples := request.given_samples()) is None:
        check_seeded(request)
        drawn = messages.Rand(request.samples_shape(), seed=request.seed, draw=request.draw)
        samples = grad.owner.submit(drawn)
    fields = request.input, grad, request.rank, request.kernel_size, samples
    return found | {"input": _spread(grad, FractionalMaxPoolBackward(*fields))}


@rule(messages.Interpolate)
def _interpolate(request: messages.Interpolate, grad: Tensor) -> Gradients:
    factor = None if request.recompute_scale_factor else request.scale_factor
    fields = grad, request.input.shape[2:], factor, request.mode, request.align_corners
    return {"input": _spread(grad, InterpolateBackward(*fields))}


@selective_rule(messages.GridSample)
def _grid_sample(request: messages.GridSample, grad: Tensor, wrt: tuple[str, ...]) -> Gradients:
    found = grad.owner.submit(GridSampleBackward(**vars(request), grad=grad, wrt=wrt))
    return dict(zip(wrt, found, strict=True))
