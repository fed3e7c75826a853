"""The device memory that FFT plans hold, as ever more lengths are transformed."""

from collections.abc import AsyncIterator

import numpy as np
import torch

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.row import Row

LENGTHS = 2000


async def rows() -> AsyncIterator[Row]:
    random = np.random.default_rng(0)
    signal = random.standard_normal(2 * LENGTHS, np.float32).view(np.complex64)
    levels = []
    async with ba.Service("cuda") as gpu:
        x = await gpu.upload(signal)
        for quarter in np.split(1 + random.permutation(LENGTHS), 4):
            for n in quarter.tolist():
                spectrum = await ops.fft(x, n).numpy()
                np.testing.assert_allclose(spectrum, np.fft.fft(signal[:n]), atol=1e-3)
            levels.append(-torch.cuda.mem_get_info()[0] / 2**20)
    name = f"device memory's growth over {LENGTHS:,} FFT lengths: in the second quarter"
    yield Row(name, "MiB", levels[1] - levels[0])
    yield Row("the same: in the last", "MiB", levels[3] - levels[2])
