"""Filters a signal as it arrives, block by block, and shows its running spectrum.

    python examples/spectrum_stream.py
    python examples/spectrum_stream.py speech.wav --band 300 3400

With no file it listens, until Ctrl+C, to a made-up microphone: a gliding tone under a loud hum.
Each line has the time, the level and the strongest frequency of what passed the filter, and then
the spectrum from 0 to half the sample rate.
"""

import argparse
import asyncio
import itertools
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from recording import Recording, Samples
from scipy.signal import firwin, get_window

import baracuda_actor as ba
from baracuda_actor import Tensor, ops

FFT_SIZE = 8192
TAIL = 1024
"""How many earlier samples the filter needs, which is one less than its taps."""
BLOCK = FFT_SIZE - TAIL
FRAME = 512
"""The spectrum is the mean over frames of this many samples, which overlap by half."""
SMOOTHING = 0.5
"""The share of the running spectrum that each block replaces."""
MICROPHONE_RATE = 48_000
SHADES, DECIBELS_A_SHADE = " .:-=+*#", 10


async def analyser(gpu: ba.Service, taps: Samples) -> ba.Pipeline:
    """A pipeline from a block to the filtered block and the power at each frequency."""
    response = await gpu.upload(np.fft.rfft(taps, FFT_SIZE), "complex64")
    hann = get_window("hann", FRAME)
    window = await gpu.upload(hann / hann.sum(), "float32")
    # The state stays on the device, and `map` writes it in the order of the blocks.
    tail, spectrum = gpu.zeros(TAIL), gpu.zeros(FRAME // 2 + 1)

    def analyse(block: Tensor) -> tuple[Tensor, Tensor]:
        signal = gpu.empty(FFT_SIZE)
        signal[:TAIL], signal[TAIL:] = tail, block
        tail[...] = block[-TAIL:]
        # Overlap-save: the convolution is circular, which spoils only the first TAIL samples.
        filtered = ops.irfft(ops.rfft(signal) * response, FFT_SIZE)[TAIL:]
        magnitude = abs(ops.rfft(ops.sliding_window(filtered, 0, FRAME, FRAME // 2) * window))
        spectrum[...] += SMOOTHING * (ops.mean(magnitude * magnitude, dim=0) - spectrum)
        return filtered, spectrum

    return gpu.pipeline(analyse)


def microphone() -> Iterator[Samples]:
    """Like a real one, it blocks and fills one buffer again and again. `map` allows both."""
    buffer = np.empty(BLOCK, np.float32)
    for start in itertools.count(0, BLOCK):
        time.sleep(BLOCK / MICROPHONE_RATE)
        seconds = np.arange(start, start + BLOCK) / MICROPHONE_RATE
        tone = np.sin(2 * np.pi * (5000 * seconds + 4000 * np.cos(seconds)))
        buffer[:] = 0.1 * tone + 0.8 * np.sin(2 * np.pi * 50 * seconds)
        yield buffer


def blocks_of(samples: Samples) -> Iterator[Samples]:
    """The mean of the channels. The last block ends in zeros."""
    for start in range(0, len(samples), BLOCK):
        block = samples[start : start + BLOCK].mean(axis=1)
        yield np.pad(block, (0, BLOCK - len(block)))


def band_pass(low: float, high: float | None, rate: int) -> Samples:
    high = 0.45 * rate if high is None else high
    if not 0 < low < high < rate / 2:
        raise ValueError(f"--band must be two rising frequencies between 0 and {rate / 2:g} Hz")
    return firwin(TAIL + 1, [low, high], pass_zero=False, fs=rate)


def describe(filtered: Samples, spectrum: Samples, rate: int) -> str:
    level = 10 * np.log10(np.mean(filtered**2) + 1e-12)
    decibels = 10 * np.log10(spectrum[1:].reshape(32, -1).max(axis=1) + 1e-12)
    shades = (decibels // DECIBELS_A_SHADE + len(SHADES)).clip(0, len(SHADES) - 1)
    picture = "".join(SHADES[int(shade)] for shade in shades)
    return f"{level:6.1f} dB {spectrum.argmax() * rate / FRAME:6.0f} Hz |{picture}|"


async def run(options: argparse.Namespace) -> None:
    rate, blocks = MICROPHONE_RATE, microphone()
    if options.input:
        recording = await asyncio.to_thread(Recording.read, options.input)
        rate, blocks = recording.rate, blocks_of(recording.samples)
    taps, seconds = band_pass(*options.band, rate), 0.0
    async with ba.Service(options.device) as gpu:
        analyse = await analyser(gpu, taps)
        async for filtered, spectrum in analyse.map(blocks):
            seconds += BLOCK / rate
            print(f"{seconds:7.2f} s {describe(filtered, spectrum, rate)}", flush=True)
            if seconds >= options.seconds:
                break


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("input", nargs="?", type=Path, help="a WAV file (default: the made-up microphone)")
    add("--band", nargs=2, type=float, default=(300, None), metavar="HZ", help="default: from 300")
    add("--seconds", type=float, default=math.inf, help="stop after this much of the signal")
    add("--device", default="auto", help="auto (the default), cpu, or a GPU such as cuda:0")
    try:
        asyncio.run(run(parser.parse_args(arguments)))
    except (ba.BaracudaError, OSError, ValueError) as error:
        sys.exit(f"spectrum_stream: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
