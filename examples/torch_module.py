"""Serves a PyTorch module to concurrent callers, in batches, with the service's own ops around it.

It needs PyTorch and, on a GPU, the `cupy` extra.
"""

import argparse
import asyncio
import contextlib
from collections.abc import Callable, Sequence

import numpy as np
import torch

import baracuda_actor as ba
from baracuda_actor import ops

FEATURES, CLASSES = 64, 10


def lane_stream(device: str) -> contextlib.AbstractContextManager[object]:
    """Makes PyTorch queue its work on the stream of the lane that is running this function."""
    if device == "cpu":
        return contextlib.nullcontext()
    import cupy

    return torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr, device))


async def serve(gpu: ba.Service, module: torch.nn.Module, width: int) -> Callable[..., ba.Tensor]:
    """Moves the module to the device, and gives an op from rows to rows of `width` values."""

    def load() -> None:
        module.to(gpu.device).eval()
        if gpu.device != "cpu":
            torch.cuda.current_stream(gpu.device).synchronize()  # Lanes do not follow this stream.

    def forward(rows: object) -> torch.Tensor:
        with lane_stream(gpu.device), torch.inference_mode():
            return module(torch.from_dlpack(rows))

    await asyncio.to_thread(load)
    return gpu.function(forward, out=lambda rows: ((*rows.shape[:-1], width), rows.dtype))


def probabilities(gpu: ba.Service, model: Callable[..., ba.Tensor]) -> ba.Batched:
    """Gives each caller the probability of each class, for each of its rows."""
    return gpu.batched(lambda rows: ops.softmax(model(rows), dim=-1))


def classifier() -> torch.nn.Module:
    """An untrained network, which stands in for your own."""
    layers = torch.nn.Linear(FEATURES, 256), torch.nn.GELU(), torch.nn.Linear(256, CLASSES)
    return torch.nn.Sequential(*layers)


async def run(device: str, callers: int) -> str:
    requests = np.random.default_rng(0).standard_normal((callers, 8, FEATURES), np.float32)
    async with ba.Service(device) as gpu:
        classify = probabilities(gpu, await serve(gpu, classifier(), CLASSES))
        answers = await asyncio.gather(*map(classify, requests))
    return f"Classified {sum(map(len, answers))} rows for {len(answers)} callers on {gpu.device}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, or a GPU such as cuda:0")
    parser.add_argument("--callers", type=int, default=100, help="how many call at once")
    options = parser.parse_args(arguments)
    print(asyncio.run(run(options.device, options.callers)))


if __name__ == "__main__":
    main()
