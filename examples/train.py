"""Trains a small transformer on the bytes of a text file, while it also writes text.

    python examples/train.py README.md --steps 500

A training step, with its gradients and its optimiser, is one pipeline. Other tasks meanwhile ask
the same service for next bytes, and see the weights as they are between two steps.
"""

import argparse
import asyncio
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import baracuda_actor as ba
from baracuda_actor import Tensor, ops

BYTES, HEADS, LAYERS, CONTEXT = 256, 4, 2, 32
BETAS, EPS, DECAY = (0.9, 0.99), 1e-8, 0.01
WRITERS, REPORT_EVERY = 3, 50

Weights = dict[str, Tensor]


def initial_weights(width: int) -> dict[str, NDArray[np.float32]]:
    shapes = {"embedding": (BYTES, width), "norm": (width,)}
    for layer in range(LAYERS):
        shapes |= {f"{layer}.attention_norm": (width,), f"{layer}.feed_norm": (width,)}
        shapes |= {f"{layer}.qkv": (3 * width, width), f"{layer}.out": (width, width)}
        shapes |= {f"{layer}.up": (4 * width, width), f"{layer}.down": (width, 4 * width)}
    rng = np.random.default_rng(0)
    return {
        name: np.float32(rng.normal(0, 0.02, shape) if len(shape) == 2 else np.ones(shape))
        for name, shape in shapes.items()
    }


def attend(x: Tensor, qkv: Tensor) -> Tensor:
    heads = ops.linear(x, qkv).reshape(*x.shape[:2], 3 * HEADS, -1)
    query, key, value = (part.transpose(1, 2) for part in heads.split(HEADS, 2))
    mixed = ops.scaled_dot_product_attention(ops.rope(query), ops.rope(key), value, is_causal=True)
    return mixed.transpose(1, 2).flatten(2)


def logits_of(weights: Weights, tokens: Tensor) -> Tensor:
    def normed(x: Tensor, name: str) -> Tensor:
        return ops.rms_norm(x, x.shape[-1:], weights[name])

    x = ops.embedding(tokens, weights["embedding"])
    for layer in range(LAYERS):
        mixed = attend(normed(x, f"{layer}.attention_norm"), weights[f"{layer}.qkv"])
        x = x + ops.linear(mixed, weights[f"{layer}.out"])
        hidden = ops.gelu(ops.linear(normed(x, f"{layer}.feed_norm"), weights[f"{layer}.up"]))
        x = x + ops.linear(hidden, weights[f"{layer}.down"])
    return ops.linear(normed(x, "norm"), weights["embedding"])


def loss_of(weights: Weights, windows: Tensor) -> Tensor:
    logits = logits_of(weights, windows[:, :-1])
    return ops.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def trainer(gpu: ba.Service, weights: Weights, rate: float) -> ba.Pipeline:
    """A step of AdamW on a batch of windows, which gives the loss."""
    means = {name: gpu.zeros(weight.shape) for name, weight in weights.items()}
    squares = {name: gpu.zeros(weight.shape) for name, weight in weights.items()}
    count = gpu.zeros((), dtype="float64")

    def step(windows: Tensor) -> Tensor:
        loss, grads = ba.value_and_grad(loss_of)(weights, windows)
        count[...] += 1
        mean_share, square_share = (1 - beta**count for beta in BETAS)
        for name, grad in grads.items():
            weight, mean, square = weights[name], means[name], squares[name]
            mean[...] = ops.lerp(grad, mean, BETAS[0])
            square[...] = ops.lerp(grad * grad, square, BETAS[1])
            move = mean / mean_share / (ops.sqrt(square / square_share) + EPS)
            weight -= rate * (move + DECAY * weight)
        return loss

    return gpu.pipeline(step)


def batches(text: bytes, size: int, steps: int) -> Iterator[NDArray[np.int64]]:
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(text, np.uint8), CONTEXT + 1)
    rng = np.random.default_rng(1)
    return (np.int64(rng.choice(windows, size)) for _ in range(steps))


async def write(next_byte: ba.Batched, text: bytearray) -> None:
    """Carries a text on, until it is cancelled."""
    while True:
        text.append(int(await next_byte(list(text[-CONTEXT:]))))


async def train(
    gpu: ba.Service, text: bytes, steps: int, width: int, batch_size: int, rate: float
) -> tuple[list[float], list[bytearray]]:
    """Gives each step's loss, and what the writers made of the text's opening."""
    weights = {name: await gpu.upload(array) for name, array in initial_weights(width).items()}
    next_byte = gpu.batched(
        lambda tokens: ops.sample_tokens(logits_of(weights, tokens)[:, -1], temperature=0.7),
        max_batch_size=WRITERS,
    )
    losses, texts = [], [bytearray(text[:CONTEXT]) for _ in range(WRITERS)]
    async with asyncio.TaskGroup() as tasks:
        writers = [tasks.create_task(write(next_byte, one)) for one in texts]
        async for loss in trainer(gpu, weights, rate).map(batches(text, batch_size, steps)):
            losses.append(float(loss))
            if len(losses) % REPORT_EVERY == 0 or len(losses) == steps:
                latest = texts[0][CONTEXT:][-48:].decode(errors="replace")
                print(f"Step {len(losses)}: loss {loss:.3f}, writing {latest!r}")
        for writer in writers:
            writer.cancel()
    return losses, [one[CONTEXT:] for one in texts]


async def run(text: bytes, options: argparse.Namespace) -> None:
    async with ba.Service(options.device) as gpu:
        sizes = options.steps, options.width, options.batch_size
        _, texts = await train(gpu, text, *sizes, options.rate)
    print(f"Answered {sum(map(len, texts))} requests while training")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the text to learn")
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--width", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=16, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=3e-3, help="default: %(default)s")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, or cuda:0")
    options = parser.parse_args(arguments)
    if min(options.steps, options.width, options.batch_size) < 1 or options.width % (2 * HEADS):
        parser.error(f"the sizes must be at least 1, and --width a multiple of {2 * HEADS}")
    try:
        if len(text := options.file.read_bytes()) <= CONTEXT:
            parser.error(f"{options.file} must have more than {CONTEXT} bytes")
        asyncio.run(run(text, options))
    except* (OSError, ba.BaracudaError) as errors:
        sys.exit(f"train: {errors.exceptions[0]}")


if __name__ == "__main__":
    main()
