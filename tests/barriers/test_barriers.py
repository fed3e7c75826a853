"""Each operation on a barrier and each copy, in a scenario that goes wrong without it."""

import numpy as np
import pytest

from tests.barriers.kernels import HOPPER, PORTABLE, SIZE, wait_in_vain

pytestmark = [pytest.mark.cuda, pytest.mark.asyncio(loop_scope="session")]

X = np.random.default_rng(0).integers(2, 2**31, SIZE, np.int32)
UNTOUCHED = -1


def notes(*values):
    return np.pad(values, (0, SIZE - len(values)), constant_values=UNTOUCHED)


def pieces(available):
    """Each thread's 16, 8 and 4 bytes, of each of which only so many are read."""
    staged = X.copy().view(np.uint8).reshape(-1, 32)
    place_in_piece = np.r_[:16, :8, :4, :4]
    staged[place_in_piece >= available[:, None]] = 0
    staged.view(np.int32)[:, -1] = UNTOUCHED
    return staged.view(np.int32).ravel()[::-1]


EXPECTED = {
    "init": notes(1, 0, 0, 1),
    "init_together": notes(0, 1),
    "arrive": notes(0, 1, 0, 1, 0, 1),
    "arrive_expecting": notes(0, 0, *X[:16]),
    "expect": notes(0, 0, *X[:16]),
    "wait": X[::-1],
    "wait_parity": X[::-1],
    "arrive_and_wait": X[::-1],
    "copy": X[::-1],
    "copy_together": np.r_[X[:-2], UNTOUCHED, UNTOUCHED][::-1],
    "copy_bulk": X[::-1],
    "copy_piece": pieces(np.full(128, 16)),
    "copy_piece_with_bounds": pieces(np.arange(128) % 24 - 3),
    "commit_pieces": pieces(np.full(128, 16)),
    "ring": X[::-1],
}


@pytest.mark.parametrize(
    "name", [*PORTABLE.names, *(pytest.param(one, marks=pytest.mark.tma) for one in HOPPER.names)]
)
async def test_a_scenario(gpu, name):
    scenarios = PORTABLE if name in PORTABLE.names else HOPPER
    seen = scenarios.op(await gpu.upload(X), scenarios.names.index(name))
    np.testing.assert_array_equal(await seen.numpy(), EXPECTED[name])


async def test_the_wait_limit_ends_a_thread_that_would_wait_for_ever(gpu):
    assert await wait_in_vain(gpu.zeros(1, dtype="int32")).item() == 1
