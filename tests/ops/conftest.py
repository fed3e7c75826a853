"""The op tests share one service, since starting one costs more than most of them do."""

import pytest
import pytest_asyncio
import torch

import baracuda_actor as ba

pytest.register_assert_rewrite("tests.ops.oracle")
torch.set_num_threads(1)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def gpu(device, service_settings):
    """A module that uses this marks its tests with `asyncio(loop_scope="session")`."""
    async with ba.Service(device, service_settings) as service:
        yield service
