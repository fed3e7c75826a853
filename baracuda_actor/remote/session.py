"""A service's interface, to a worker in another process."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from pydantic import TypeAdapter

from baracuda_actor.deployment import Deployed, check_name
from baracuda_actor.frontend import Frontend
from baracuda_actor.observe.health import Health
from baracuda_actor.observe.statistics import Statistics
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.registry import check_shareable
from baracuda_actor.remote.fleet import Directory, Fleet
from baracuda_actor.remote.link import Link
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import ACTORS
from baracuda_actor.warmup import run_once
from baracuda_protocol import Empty
from baracuda_protocol.errors import InvalidRequestError, ServiceClosedError, WorkerLostError
from baracuda_protocol.wire.messages import Borrow, Form, Measure, Share, Synchronize

_MOST_MOVES = 10
"""How often a name may be shared again, on another worker, while `shared` is looking for it."""
STATISTICS_TIME = 5.0
STATISTICS = TypeAdapter(Statistics)


class Session(Frontend):
    """What `Pool.session` and `connect` give. Its methods are those of `Service`.

    Its tensors live on one worker. If that is lost they raise `WorkerLostError`, and later
    requests go to another.
    """

    def __init__(self, directory: Directory, on_close: Callable[[], None] = lambda: None) -> None:
        super().__init__({name: range(index, index + 1) for index, name in enumerate(ACTORS)})
        self._directory, self._on_close = directory, on_close
        self._fleet: Fleet | None = None
        self._links: list[Link] = []
        """New tensors are made on the first. The others hold older ones."""
        self._is_closed = False

    def __repr__(self) -> str:
        return f"Session({self.health().state})"

    async def start(self) -> Self:
        if self._is_closed:
            raise ServiceClosedError("a closed session cannot start again; open a new one")
        if self._fleet is None:
            self._fleet = Fleet(self._directory)
            self._links = [self._fleet.link(None)]
        try:
            await self._links[0].line.greeted()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def aclose(self) -> None:
        """Waits for what it has posted, and lets go of its tensors, but for the shared ones."""
        self._is_closed = True
        try:
            if self._fleet is not None:
                await self._fleet.aclose()
        finally:
            self._on_close()

    def _started(self) -> Fleet:
        if self._fleet is None:
            raise ServiceClosedError("the session has not started; use `async with` or `start()`")
        return self._fleet

    def _running(self) -> Link:
        fleet = self._started()
        if self._links[0].line.refusal:
            self._move_to(fleet.link(None))
        return self._links[0]

    def _move_to(self, home: Link) -> None:
        others = [link for link in self._links if link is not home]
        lost = [x for x in others if x.line.thread is None and x.line.done < x.line.posted]
        # One that was lost with work on it is kept, for `synchronize` to tell of.
        self._links = [home, *(x for x in others if x.line.thread is not None), *lost[:1]]

    def _watched(self) -> Link:
        """Its first link. If that is lost it finds another, though it may make no requests."""

        def move_on() -> None:
            if not self._is_closed:
                self._running()

        fleet = self._started()
        if self._links[0].line.refusal:
            fleet.loop.call_soon(move_on)
        return self._links[0]

    @property
    def device(self) -> str:
        self._started()
        return self._links[0].device

    async def pinned_empty(self, shape: int | Sequence[int], dtype: Any = "float32") -> Array:
        """An ordinary array, since every large transfer goes through the worker's ring."""
        self._started().check_open()
        (layout,) = Empty(shape, dtype=dtype).infer()
        return np.empty(layout.checked().shape, layout.dtype)

    def function(self, fn: Callable[..., Any], *, out: Callable[..., Any]) -> NoReturn:
        raise InvalidRequestError(
            "a Python function never crosses to a worker; make it in the pool's `setup`, "
            "`deploy` it there, and call it with `deployed`"
        )

    def trace(self, path: str | os.PathLike[str]) -> NoReturn:
        raise InvalidRequestError("only a service can trace; do it in the pool's `setup`")

    def deadline(self, seconds: float | None) -> contextlib.AbstractContextManager[None]:
        return self._started().deadlines.within(seconds)

    async def warmup(self, fn: Callable[..., Any], *examples: Any) -> None:
        await run_once(self._running(), fn, examples)

    async def wait_for_room(self, n: int = 1) -> None:
        line = self._running().line
        if not isinstance(n, int | np.integer) or not 0 <= n <= line.hello.credits:
            raise InvalidRequestError(
                f"n is {n!r}, but a session holds {line.hello.credits} at most"
            )
        await line.wait_for_room(n)

    async def synchronize(self) -> None:
        """Waits for what this session has posted. It raises if some of that has been lost."""
        self._started().check_open()
        for link in self._links:
            if link.line.done < link.line.posted:
                try:
                    await link.line.ask(Synchronize)
                except WorkerLostError:
                    link.line.done = link.line.posted  # It has been told once.
                    raise

    def health(self) -> Health:
        if self._fleet is None or self._is_closed:
            return Health("closed" if self._is_closed else "not started")
        line = self._watched().line
        if line.refusal:
            return Health("running", (str(line.refusal.error()),))
        return Health("running", () if line.is_greeted else ("it is waiting for a worker",))

    def statistics(self) -> Statistics:
        """Its worker's, which other clients add to. This blocks for one round trip."""
        link = self._watched()
        if link.loop.is_current():
            link.release()
        parcel = link.line.ask_aside(Measure(files=1), STATISTICS_TIME)
        return STATISTICS.validate_python(parcel.message.value)

    async def deploy(self, name: str, served: Any, *examples: Any) -> None:
        if callable(served) and not isinstance(served, Pipeline | Batched):
            served = self.pipeline(served)
        await self._started().deploy(name, served, examples)

    def deployed(self, name: str) -> Deployed:
        return Deployed(self._started(), name)

    async def share(self, name: str, tensor: Tensor | None) -> None:
        self._started().check_open()
        check_name(name)
        if tensor is None:
            await self._directory.publish(name, None)
            return
        link = next((x for x in self._links if x is getattr(tensor, "owner", None)), None)
        if link is None and isinstance(tensor, Tensor):
            await tensor  # It may be one that was lost.
        tensor = check_shareable(tensor, link)
        assert link is not None
        tensor.handle.block.is_shared = True
        await link.line.ask(
            Share, name=name, place=tensor.handle.place, form=Form.of(tensor.layout)
        )
        await self._directory.publish(name, (link.line.hello.worker, link.line.hello.generation))

    async def shared(self, name: str) -> Tensor:
        """The session moves to this tensor's worker, so that new tensors can be used with it."""
        self._started().check_open()
        check_name(name)
        for _ in range(_MOST_MOVES):
            with self._started().deadlines.enforce():
                (worker,) = (await self._directory.locate(name, "tensor")).workers
            link = await self._link_to(worker)
            if (tensor := await self._borrow(link, name)) is not None:
                tensor.handle.block.is_shared = True
                self._move_to(link)
                return tensor
        raise WorkerLostError(f"the shared tensor {name!r} is no longer on worker {worker}")

    @staticmethod
    async def _borrow(link: Link, name: str) -> Tensor | None:
        number = link.reserve(1)

        def take(parcel: Any) -> Tensor | None:
            form = parcel.message.value
            return None if form is None else link.tensor(Form.model_validate(form).layout(), number)

        tensor: Tensor | None = await link.line.ask(Borrow, take=take, name=name, storage=number)
        return tensor

    async def _link_to(self, worker: int) -> Link:
        for link in self._links:
            with contextlib.suppress(WorkerLostError):
                await link.line.greeted()
                if link.line.hello.worker == worker and not link.line.refusal:
                    return link
        self._links.append(link := self._started().link(worker))
        await link.line.greeted()
        return link
