"""Waits for what another thread, task or process will soon do."""

import inspect

import anyio

PATIENCE = 60


async def until(condition, seconds=PATIENCE):
    """Gives the first true value of a function, which may be async."""
    with anyio.fail_after(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await anyio.sleep(0.002)
