"""Starting and ending a service. The blocking parts run to their end even if their caller goes."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread

from baracuda_actor.backend import open_backend
from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.lanes import CLOSED, Lanes
from baracuda_actor.pinned import free_dropped
from baracuda_actor.settings import Settings
from baracuda_actor.topology import Topology
from baracuda_protocol.errors import ServiceClosedError

_T = TypeVar("_T")


async def start(device: str, topology: Topology, settings: Settings) -> Dispatcher:
    opening = _in_thread(partial(_open, device, topology, settings))
    try:
        dispatcher = await anyio.to_thread.run_sync(opening.result)
    except BaseException:
        opening.add_done_callback(_discard)
        raise
    dispatcher.attach()
    return dispatcher


def _open(device: str, topology: Topology, settings: Settings) -> Dispatcher:
    with contextlib.ExitStack() as undo:
        backend = open_backend(device, settings, topology.priorities)
        undo.callback(backend.close)
        lanes = Lanes(backend, topology, settings)
        undo.callback(lanes.release, lambda: None)
        undo.callback(lanes.halt, ServiceClosedError("the service did not start"))
        dispatcher = Dispatcher(lanes, settings)
        lanes.start()
        undo.pop_all()
    return dispatcher


def _discard(opening: Future[Dispatcher]) -> None:
    if opening.exception() is None:
        _in_thread(partial(_release, opening.result()))


async def drain(dispatcher: Dispatcher, seconds: float) -> None:
    if dispatcher.loop.has_ended():
        return
    with anyio.move_on_after(seconds):
        await dispatcher.transfers.finish_downloads()
        dispatcher.lanes.refuse(ServiceClosedError(CLOSED))
        await dispatcher.lanes.drain()


def stop(dispatcher: Dispatcher) -> Future[None] | None:
    """Fails what is left, and frees all once the device lets go. Gives that, if it is soon."""
    is_idle = dispatcher.lanes.stop()
    releasing = _in_thread(partial(_release, dispatcher))
    return releasing if is_idle else None


def _release(dispatcher: Dispatcher) -> None:
    def the_rest() -> None:
        for cache in (dispatcher.jobs, *dispatcher.pipeline_caches.values()):
            cache.clear()
        dispatcher.transfers.close()
        dispatcher.lanes.backend.close()
        free_dropped()

    dispatcher.lanes.halt(ServiceClosedError(CLOSED))
    dispatcher.lanes.release(the_rest)


def _in_thread(work: Callable[[], _T]) -> Future[_T]:
    """Unlike a pool's, this thread neither depends on the event loop nor holds up an exit."""
    future = Future[_T]()

    def main() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=main, name="lifecycle-baracuda", daemon=True).start()
    return future
