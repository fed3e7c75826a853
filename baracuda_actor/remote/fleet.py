"""A client's links to the workers of one pool, and the calls that may go to any of them."""

import contextlib
import itertools
import os
import shutil
import socket
import stat
import tempfile
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import anyio
import anyio.to_thread

from baracuda_actor.deadline import Deadlines
from baracuda_actor.deployment import check_name, on_host, with_leaves
from baracuda_actor.loops import current_loop
from baracuda_actor.pipelines import saving
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.pipelines.trees import CONSTANTS, flattened
from baracuda_actor.remote import items
from baracuda_actor.remote.channel import File, Parcel
from baracuda_actor.remote.link import Link
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError, ServiceClosedError, WorkerLostError
from baracuda_protocol.limits import MAX_OPERANDS
from baracuda_protocol.wire.frames import check_readable
from baracuda_protocol.wire.messages import (
    Batching,
    Hello,
    Invoke,
    Invoked,
    Placement,
    PoolStatus,
    Synchronize,
)

_CLOSED = "the session is closed, and its tensors are gone; use and download them before it closes"
_PLACEMENT_AGE = 0.5
"""After this many seconds it is asked for again, which is how a new worker gets its share."""
_MOST_DETOURS = 20
"""How often a call goes to a worker that turns out not to have its deployment, or to be gone."""
_DETOUR_DELAY = 0.05

_BEFORE_HELLO = Hello(
    worker=0,
    generation=0,
    credits=1,
    questions=1,
    inline_size=0,
    pipeline_cache_size=1,
    device="cpu",
    clock=None,
    poll_time=0.0,
    close_timeout=0.0,
)


class Directory(Protocol):
    """Knows a pool's workers: its supervisor, or a daemon that speaks for that."""

    async def open(self, worker: int | None) -> socket.socket:
        """A connection to that worker, or to the least loaded."""

    async def locate(self, name: str, what: Literal["deployment", "tensor"]) -> Placement: ...

    async def deploy(self, name: str, file: File, batching: Batching | None) -> None: ...

    async def publish(self, name: str, worker: tuple[int, int] | None) -> None: ...

    async def status(self) -> PoolStatus: ...


class Fleet:
    """Belongs to the event loop that creates it."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.loop = current_loop()
        self.deadlines = Deadlines(self.loop, lambda ticket, failure: None)
        self._thread: int | None = threading.get_ident()
        self._pid = os.getpid()
        self._hello = _BEFORE_HELLO
        self._links: list[Link] = []
        self._callers: dict[int, Link] = {}
        """Those for deployments, which a session's own requests would hold up."""
        self._placements: dict[str, tuple[Placement, float]] = {}
        self._locating = anyio.Lock(fast_acquire=True)
        self._versions: dict[str, int] = {}
        self._turns = itertools.count(os.getpid())

    def check_open(self) -> None:
        if self._thread is None or os.getpid() != self._pid:
            raise ServiceClosedError("the session, or pool, is closed or is another process's")
        if not self.loop.is_current():
            raise InvalidRequestError(
                "a session, or pool, belongs to the event loop that opened it"
            )

    def link(self, worker: int | None) -> Link:
        """A new one, which takes requests while it connects."""
        self.check_open()
        self._hello = next((x.line.hello for x in self._links if x.line.is_greeted), self._hello)
        link = Link(self.loop, self.deadlines, partial(self.directory.open, worker), self._hello)
        self._links = [*(one for one in self._links if one.line.thread is not None), link]
        return link

    async def deploy(self, name: str, served: Any, examples: Sequence[Any]) -> None:
        self.check_open()
        check_name(name)
        if isinstance(served, str | os.PathLike) and not examples:
            file = await anyio.to_thread.run_sync(_copy_of, served)
            await self.directory.deploy(name, file, None)
        elif isinstance(served, Pipeline | Batched):
            await self.directory.deploy(name, await _saved(served, examples), _batching_of(served))
        else:
            raise InvalidRequestError(
                "deploy takes what `gpu.pipeline` or `gpu.batched` gives, with examples, or the "
                f"path of a saved pipeline, not {type(served).__name__}"
            )
        self._placements.pop(name, None)

    async def _locate(self, name: str) -> Placement:
        def cached() -> Placement | None:
            placement, since = self._placements.get(name, (None, 0))
            return placement if time.monotonic() < since + _PLACEMENT_AGE else None

        if (placement := cached()) is None:
            with self.deadlines.enforce():
                async with self._locating:
                    if (placement := cached()) is None:
                        placement = await self.directory.locate(name, "deployment")
                        self._placements[name] = placement, time.monotonic()
        return placement

    async def is_stateful(self, name: str) -> bool:
        return (await self._locate(name)).is_stateful

    async def invoke(self, name: str, args: Sequence[Any], kwargs: Any) -> Any:
        losses, lost = 0, WorkerLostError(f"no worker would take a call of {name!r}")
        for detours in range(_MOST_DETOURS):
            placement = await self._locate(name)
            if losses and placement.is_stateful:  # The call that was lost may have run.
                break
            link = self._least_busy(placement.workers)
            try:
                await link.line.greeted()
                losses += 1
                if outcome := await self._invoke_on(link, name, args, kwargs):
                    return outcome[0]
                losses -= 1
            except WorkerLostError as error:
                lost = error
                if losses >= placement.attempts:
                    break
            self._placements.pop(name, None)
            with self.deadlines.enforce():
                await anyio.sleep(_DETOUR_DELAY * min(detours, 4))
        raise lost

    def _least_busy(self, workers: list[int]) -> Link:
        for worker in workers:
            if worker not in self._callers or self._callers[worker].line.refusal:
                self._callers[worker] = self.link(worker)
        first = next(self._turns) % len(workers)
        links = [self._callers[worker] for worker in workers[first:] + workers[:first]]
        return min(links, key=lambda x: (not x.line.is_greeted, len(x.line.questions.open)))

    async def _invoke_on(self, link: Link, name: str, args: Any, kwargs: Any) -> list[Any]:
        """The results, in a list which is empty if the worker does not serve that name."""
        arguments = await _within(link, (args, kwargs))
        nest, data = items.pack(arguments, lambda tensor: tensor.handle.block.number)
        check_readable(nest)
        if len(data) > link.line.hello.inline_size:
            raise InvalidRequestError(f"{name!r} got {len(data):,} bytes of scalars; use an array")

        def take(parcel: Parcel) -> list[Any]:
            if parcel.message.value is None:
                return []
            invoked = Invoked.model_validate(parcel.message.value)
            self._versions[name] = max(invoked.version, self._versions.get(name, 0))
            return [items.unpack(invoked.results, parcel.data, link.tensor)]

        outcome = await link.line.ask(
            Invoke,
            data=data,
            take=take,
            name=name,
            version=self._versions.get(name, 0),
            arguments=nest,
            result=link.reserve(MAX_OPERANDS),
            deadline=link.line.deadline(),
        )
        fetched: list[Any] = await with_leaves(outcome, on_host)
        return fetched

    async def aclose(self) -> None:
        """Waits for what has been posted, as closing a service does."""
        if self._thread is None or os.getpid() != self._pid:
            return
        self._thread = None
        try:
            for link in self._links:
                limit = link.line.hello.close_timeout
                with anyio.move_on_after(limit, shield=True), contextlib.suppress(Exception):
                    await link.transfers.finish_downloads()
                    if link.line.done < link.line.posted:
                        await link.line.questions.ask(Synchronize)
                    while link.line.questions.open:
                        await link.line.changed.wait_anew()
        finally:
            for link in self._links:
                link.line.end(ServiceClosedError(_CLOSED))
            self.loop.close()


async def _within(link: Link, arguments: Any) -> Any:
    """Arguments that are too large for a message are uploaded."""
    _, leaves = flattened(arguments, CONSTANTS)
    if sum(leaf.nbytes for leaf in leaves) <= link.line.hello.inline_size:
        return arguments

    async def uploaded(leaf: Any) -> Tensor | Any:
        return await link.transfers.upload(leaf, None) if leaf.ndim else leaf

    return await with_leaves(arguments, uploaded)


async def _saved(served: Pipeline | Batched, examples: Sequence[Any]) -> File:
    """A file with no name, which goes with its last descriptor."""
    pipeline = served._pipeline if isinstance(served, Batched) else served
    if not (traces := served._traces(examples)):
        raise InvalidRequestError(
            f"{pipeline.__name__} has not been traced; pass examples, as in `deploy(name, fn, x)`"
        )
    with tempfile.TemporaryDirectory(prefix="baracuda-") as folder:
        path = Path(folder, "pipeline")
        await saving.save(pipeline._owner, path, pipeline.__name__, traces)
        return File(os.open(path, os.O_RDONLY))


def _copy_of(path: str | os.PathLike[str]) -> File:
    """A worker that starts later must get the same weights, whatever becomes of the file."""
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise InvalidRequestError(f"cannot load {path}: it is not a file")
    with Path(path).open("rb") as source, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        return File(os.dup(copy.fileno()))


def _batching_of(served: Pipeline | Batched) -> Batching | None:
    return Batching(**served._options) if isinstance(served, Batched) else None
