"""Removes steady noise, such as hiss, hum or a fan, from speech in a WAV file.

    python examples/denoise.py noisy.wav clean.wav

The output has the length, rate, channels, sample format and tags of the input. Anything that holds
steady for seconds counts as noise, so this is not for music.
"""

import argparse
import asyncio
import math
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from recording import Recording, Samples

import baracuda_actor as ba
from baracuda_actor import Tensor, ops

HOP_SECONDS = 0.016
"""Roughly how far apart frames are. Each is two hops long."""
BLOCK_HOPS = 512
"""The most that is cleaned at once. This bounds device memory, and lets the noise drift."""
SHORTEST_SECONDS = 0.25
"""In less than this, noise cannot be told from speech."""

REACH = 2
"""A patch of the spectrogram extends this many frames and frequencies from its centre."""
MARGIN_HOPS = REACH + 1
"""The context on each side of a block, for its outermost frames and their patches."""
THRESHOLD = 5.0
"""A patch loses the components whose power is under this many times that of noise."""
LEAST_GAIN = 0.05
TINY = 1e-14

# In noise of power 1, the power in a cell of the spectrogram has an exponential distribution.
MEAN_MAGNITUDE = math.sqrt(math.pi) / 2
MAGNITUDE_VARIANCE = 1 - MEAN_MAGNITUDE**2
MEAN_POWER_BELOW_2 = (1 - 3 * math.exp(-2)) / (1 - math.exp(-2))


def clean_block(gpu: ba.Service, signal: Tensor, window: Tensor) -> Tensor:
    """A Wiener filter on the short-time spectrum. The result lacks the signal's margins."""
    size, hop = len(window), len(window) // 2
    spectrum = ops.rfft(ops.sliding_window(signal, 0, size, hop) * window)
    magnitude = abs(spectrum)
    whitened = magnitude / ops.sqrt(noise_power(magnitude * magnitude))
    speech = speech_power(gpu, whitened)
    gain = ops.maximum(speech / (speech + 1), LEAST_GAIN)
    frames = ops.irfft(spectrum[REACH:-REACH] * gain, size) * window
    return ops.reshape(frames[:-1, hop:] + frames[1:, :hop], (-1,))


def noise_power(power: Tensor) -> Tensor:
    """The noise at each frequency, from the mean of ever quieter frames. It needs no pause."""
    silent = ops.sum(power == 0, dim=0)  # Digital silence says nothing about the noise.
    noise = ops.mean(power, dim=0) + TINY
    for _ in range(16):
        quiet = power < 2 * noise
        count = ops.maximum(ops.sum(quiet, dim=0) - silent, 1)
        noise = ops.sum(ops.where(quiet, power, 0), dim=0) / count / MEAN_POWER_BELOW_2 + TINY
    return noise


def speech_power(gpu: ba.Service, whitened: Tensor) -> Tensor:
    """The power of the speech at the centre of each patch, as a multiple of the noise's.

    In the eigenvectors of the patches' covariance, speech gathers in a few large components while
    noise spreads over all. Dropping the small ones leaves no stray peaks to be heard as chirps.
    """
    patches = patches_of(gpu, whitened - MEAN_MAGNITUDE)
    _, basis = ops.eigh(patches.T @ patches / len(patches))
    components = patches @ basis
    kept = ops.maximum(1 - THRESHOLD * MAGNITUDE_VARIANCE / (components * components + TINY), 0)
    centres = (components * kept) @ basis[len(basis) // 2]
    magnitude = ops.reshape(ops.maximum(centres, 0), (-1, whitened.shape[1])) + MEAN_MAGNITUDE
    return ops.maximum(magnitude * magnitude - MEAN_MAGNITUDE**2, 0)


def patches_of(gpu: ba.Service, cells: Tensor) -> Tensor:
    """A row for the patch around each cell, but for those of the first and last `REACH` frames."""
    frames, frequencies = cells.shape
    padded = gpu.zeros(frames, frequencies + 2 * REACH)
    padded[:, REACH:-REACH] = cells
    side = 2 * REACH + 1
    squares = ops.sliding_window(ops.sliding_window(padded, 0, side, 1), 1, side, 1)
    return ops.reshape(squares, (-1, side * side))


def blocks_of(channel: Samples, size: int, margin: int) -> Iterator[Samples]:
    """Each has a margin on either side, and goes on in zeros past the channel's ends."""
    for start in range(-margin, len(channel) - margin, size):
        stop = start + size + 2 * margin
        yield np.pad(channel[max(start, 0) : stop], (max(-start, 0), max(stop - len(channel), 0)))


def block_size(length: int, hop: int) -> int:
    """Blocks are made equal, so that the last is not too short to measure its noise."""
    blocks = math.ceil(length / (BLOCK_HOPS * hop))
    return math.ceil(length / (blocks * hop)) * hop


async def denoise(gpu: ba.Service, samples: Samples, rate: int) -> Samples:
    """Cleans each channel, which is a column, a few blocks at a time."""
    length = len(samples)
    hop = 2 ** min(max(round(math.log2(rate * HOP_SECONDS)), 4), 12)
    size = block_size(length, hop)
    # Applied on the way in and on the way out, overlapping sine windows sum to 1.
    window = await gpu.upload(np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)), "float32")
    clean = gpu.pipeline(lambda signal: clean_block(gpu, signal, window))
    cleaned = np.empty_like(samples)
    for noisy, channel in zip(samples.T, cleaned.T, strict=True):
        start = 0
        async for block in clean.map(blocks_of(noisy, size, MARGIN_HOPS * hop)):
            channel[start : start + size] = block[: length - start]
            start += size
    return cleaned


async def run(source: Path, target: Path, device: str) -> str:
    """Writes the target, and says what was done."""
    if target.exists() and target.samefile(source):
        raise ValueError(f"{target} is the input; choose another name for the output")
    noisy = await asyncio.to_thread(Recording.read, source)
    duration = len(noisy.samples) / noisy.rate
    if duration < SHORTEST_SECONDS:
        await asyncio.to_thread(shutil.copyfile, source, target)
        return f"Copied {source} as it is: {duration:.2f} s is too short to measure its noise"
    async with ba.Service(device) as gpu:
        start = time.perf_counter()
        cleaned = await denoise(gpu, noisy.samples, noisy.rate)
        seconds = time.perf_counter() - start
    await asyncio.to_thread(noisy.write_copy, target, cleaned)
    return f"Cleaned {duration:.1f} s of audio in {seconds:.2f} s on {gpu.device}; wrote {target}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("input", type=Path, help="a WAV file of integer or float samples")
    add("output", type=Path, help="the WAV file to write")
    add("--device", default="auto", help="auto (the default), cpu, or a GPU such as cuda:0")
    options = parser.parse_args(arguments)
    try:
        print(asyncio.run(run(options.input, options.output, options.device)))
    except* (ba.BaracudaError, OSError, ValueError) as errors:
        sys.exit(f"denoise: {errors.exceptions[0]}")


if __name__ == "__main__":
    main()
