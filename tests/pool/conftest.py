import anyio.from_thread
import pytest

from tests.pool.hosting import CLIENT_MEMORY, CREDITS, Pools


@pytest.fixture(scope="module")
def hosted_pools(device):
    """They end with their module, since a GPU has room for only a few dozen contexts."""
    with anyio.from_thread.start_blocking_portal() as portal:
        pools = Pools(portal, device)
        try:
            yield pools
        finally:
            pools.close()


@pytest.fixture
def limited_pool(hosted_pools):
    return hosted_pools.get(client_requests=CREDITS, client_memory=CLIENT_MEMORY)


@pytest.fixture
async def session(hosted_pools):
    async with hosted_pools.get().session() as gpu:
        yield gpu
