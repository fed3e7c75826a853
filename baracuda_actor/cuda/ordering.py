"""Waiting for work that other libraries have queued."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from baracuda_actor.cuda.driver import call
from baracuda_protocol.errors import BaracudaError

capturing = threading.Lock()
"""Held during a capture, which a wait for the whole context would ruin."""


@contextlib.contextmanager
def new_event() -> Iterator[Any]:
    flags = driver.CUevent_flags
    event = call(driver.cuEventCreate, flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC)
    try:
        yield event
    finally:
        driver.cuEventDestroy(event)


def wait_for_others(context: Any, *, any_stream: bool) -> None:
    """A consumer's own stream may have been destroyed by now, so it cannot be asked itself."""
    call(driver.cuCtxSetCurrent, context)
    with contextlib.suppress(BaracudaError), new_event() as event:  # After a fault, nothing runs.
        if any_stream:
            with capturing:
                call(driver.cuCtxRecordEvent, context, event)
        else:
            call(driver.cuEventRecord, event, driver.CU_STREAM_LEGACY)
        call(driver.cuEventSynchronize, event)
