"""Losses, vision ops and backward kernels, against eager PyTorch."""

from collections.abc import AsyncIterator

import baracuda_actor as ba
from benchmarks.bandwidth import SETTINGS, copy_rate, every_case, row_of
from benchmarks.row import Row
from benchmarks.training_boxes import awaited_rows


async def rows() -> AsyncIterator[Row]:
    rate = await copy_rate()
    async with ba.Service("cuda", SETTINGS) as gpu:
        for case, dtype in every_case("training_"):
            row, _ = await row_of(gpu, case, dtype, rate)
            yield row
        async for row in awaited_rows(gpu):
            yield row
