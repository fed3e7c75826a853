"""Convolutions: the layers of ResNet-50 for 128 images, and those of models of speech."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.case import Case, Inputs, normal, twins

BATCH = 128
LAYERS = [  # Channels, filters, the sides of an image and of a window, and the stride.
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (128, 128, 56, 3, 2),
    (128, 128, 28, 3, 1),
    (256, 256, 14, 3, 1),
    (512, 512, 7, 3, 1),
    (64, 256, 56, 1, 1),
    (1024, 256, 14, 1, 1),
]


def tuned(peer: Callable[..., Any]) -> Callable[..., Any]:
    """cuDNN tries its algorithms on the first call, and keeps the best."""

    def call(*inputs: torch.Tensor) -> Any:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return peer(*inputs)

    return call


def channels_last(inputs: Inputs) -> Inputs:
    return lambda dtype: [x.contiguous(memory_format=torch.channels_last) for x in inputs(dtype)]


def convolution(op: str, what: str, inputs: Inputs, speedup: float, **options: int) -> Case:
    ours, peer = twins(op, **options)
    return Case(f"`{op}`, {what}", inputs, ours, tuned(peer), speedup=speedup, compiles=False)


def layer(channels: int, filters: int, side: int, window: int, stride: int) -> list[Case]:
    what = f"{BATCH} x {channels} x {side} x {side} by {filters} of {window} x {window}"
    what += f", stride {stride}" * (stride > 1)
    inputs = normal((BATCH, channels, side, side), (filters, channels, window, window))
    return [
        convolution("conv2d", what + note, arranged, 0.6, stride=stride, padding=window // 2)
        for note, arranged in (("", inputs), (", channels last", channels_last(inputs)))
    ]


def signals(shape: tuple[int, int, int], filters: int, window: int, **options: int) -> Case:
    what = f"{' x '.join(map(str, shape))} by {filters} of {window}"
    what += "".join(f", {name} {value}" for name, value in options.items())
    inputs = normal(shape, (filters, shape[1] // options.get("groups", 1), window), (filters,))
    return convolution("conv1d", what, inputs, 0.9, padding=window // 2, **options)


CASES = [
    *(case for sizes in LAYERS for case in layer(*sizes)),
    signals((32, 256, 4096), 256, 5),
    signals((16, 1024, 3000), 1024, 3, stride=2),
    signals((32, 512, 4096), 512, 7, groups=512),
]
