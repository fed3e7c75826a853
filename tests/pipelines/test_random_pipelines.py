"""Random pipelines give the results, and leave the state, of the same ops run one by one."""

import numpy as np
import pytest

from baracuda_protocol.layout import Layout
from tests.pipelines.programs import Program, arrays_of

BATCHES = 10
PROGRAMS = {"cpu": 10, "cuda": 2}
"""In each batch. On a GPU nearly every op of a program is a new kernel."""


async def assert_equal(actual, expected, seed, **tolerances):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"seed {seed}"
        ours, theirs = [(await one.numpy()).astype(np.float64) for one in (ours, theirs)]
        np.testing.assert_allclose(ours, theirs, **{"rtol": 0} | tolerances, err_msg=f"seed {seed}")


async def check(gpu, seed, length):
    async def upload(arrays):
        return [await gpu.upload(array) for array in arrays]

    def bound_to(bound):
        return lambda x, y, *numbers: Program(seed, gpu, [*bound, x, y], numbers).run(length)

    ours, theirs = [await upload(arrays_of(seed, 0)[2:]) for _ in range(2)]
    pipeline, function = gpu.pipeline(bound_to(ours)), bound_to(theirs)
    for call, numbers in enumerate([(3, 0.1), (5, 1.7)]):
        given, copies = [await upload(arrays_of(seed, call)[:2]) for _ in range(2)]
        if seed % 3 == 0:
            given[0], copies[0] = (x[0].T[::-1] if x[0].ndim else x[0] for x in (given, copies))
        exact, rounded = pipeline(*given, *numbers)
        expected_exact, expected_rounded = function(*copies, *numbers)
        await assert_equal([*exact, *given, *ours], [*expected_exact, *copies, *theirs], seed)
        await assert_equal(rounded, expected_rounded, seed, rtol=1e-5, atol=1e-5)
        assert all(one.layout == Layout.dense(one.shape, one.dtype) for one in exact)


@pytest.mark.parametrize("batch", range(BATCHES))
async def test_a_pipeline_equals_its_ops_run_one_by_one(gpu, device, batch):
    for seed in range(batch, BATCHES * PROGRAMS[device], BATCHES):
        await check(gpu, seed, length=6 + seed % 19)
