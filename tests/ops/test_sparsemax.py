"""Sparsemax on rows too long for the table."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from baracuda_actor import ops
from tests.ops.samples.sparsemax import ever_flatter, sparsemax

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.mark.cuda
async def test_rows_with_more_groups_than_a_block_has_threads(gpu):
    array = ever_flatter(np.random.default_rng(0), (6, 600_001), "float32").astype(np.float32)
    result = await ops.sparsemax(await gpu.upload(array)).numpy()
    expected = sparsemax(torch.from_numpy(array).double()).numpy()
    scale = expected.max(-1, keepdims=True)
    assert_allclose(result / scale, expected / scale, rtol=0, atol=1e-6)
