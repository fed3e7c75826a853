import contextlib

import pytest

import baracuda_actor as ba
from tests.latch import Latches


@pytest.fixture
async def serve(device):
    """Starts a service with these settings, and gives it with its latches."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**settings):
            gpu = await stack.enter_async_context(ba.Service(device, ba.Settings(**settings)))
            latches = await Latches.of(gpu)
            stack.callback(latches.open_all)
            return gpu, latches

        yield start


@pytest.fixture(params=["callback", "event"])
def completion(request):
    return request.param
