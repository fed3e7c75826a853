"""The owner of a service's tensors: it takes a request from a message to a posted command."""

import contextlib
import math
from collections.abc import Iterator
from threading import get_ident
from typing import Any

import anyio

from baracuda_actor._lane import Handle, Ticket
from baracuda_actor.failure import Failure
from baracuda_actor.jobs import Job, JobCache, Views
from baracuda_actor.lanes import ACTORS, Lanes
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.transfers import Transfers
from baracuda_protocol import Clone, Request
from baracuda_protocol.errors import DeadlineError, InvalidRequestError
from baracuda_protocol.in_place import Assign
from baracuda_protocol.operand import Operand

_ACTOR_COUNT = len(ACTORS)


class Dispatcher:
    """Where a method takes a `lane`, None lets the request be routed."""

    def __init__(self, lanes: Lanes, settings: Settings) -> None:
        self.lanes = lanes
        self.device = lanes.backend.device
        self.jobs = JobCache(lanes.backend, settings)
        self.transfers = Transfers(self, lanes, settings)
        self._group = lanes.group

    def submit(self, request: Request, lane: int | None = None) -> Any:
        """Every op passes through here, so the common case calls as little as it can."""
        if get_ident() != self.lanes.thread:
            self.lanes.raise_refusal()
        key, handles, scalars = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if isinstance(job, Views):
            return self._view(request, job)
        request.check_scalars()
        if lane is None:
            lane = self._route(job, handles)
        if request.in_place:
            return self._write(request, job, lane)
        program = job.programs[lane]
        outputs = self._group.post(lane, program, handles, scalars, job.sizes)
        if outputs is None:
            outputs = self.lanes.post(lane, program, handles, scalars, job.sizes)
        if len(outputs) == 1:
            return Tensor(job.layouts[0], outputs[0], self)
        results = zip(job.layouts, outputs, strict=True)
        return request.pack([Tensor(layout, handle, self) for layout, handle in results])

    def _route(self, job: Job, handles: list[Handle]) -> int:
        return self._group.follow(handles, _ACTOR_COUNT, job.home) if job.follows_data else job.home

    def _view(self, request: Request, views: Views) -> Any:
        source = request.tensors()[0]
        if source.owner is not self:
            raise InvalidRequestError("the tensor belongs to another service")
        if len(views) == 1 and views[0] == (source.layout, 0):
            return request.pack([source])
        return request.pack([Tensor(layout, source.handle.view(by), self) for layout, by in views])

    def _write(self, request: Request, job: Job, lane: int) -> Any:
        if sources := _overwritten_sources(request):
            copies = {name: self.submit(Clone(source), lane) for name, source in sources.items()}
            return self.submit(type(request)(**(vars(request) | copies)), lane)
        _, handles, scalars = request.split()
        self.lanes.post(lane, job.programs[lane], handles, scalars, ())
        return request.tensors()[0]

    def assign(self, tensor: Tensor, part: Tensor, value: Operand | complex) -> None:
        """Writes to a view of `tensor`, which then reports the outcome as its own."""
        self.submit(Assign(part, value))
        tensor.handle = part.handle.view(tensor.handle.offset - part.handle.offset)

    async def send(self, request: Request, lane: int | None = None) -> Any:
        result, _ = await self._send(request, lane)
        return result

    async def _send(self, request: Request, lane: int | None) -> tuple[Any, Ticket | None]:
        self.lanes.check_open()
        key, handles, _ = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if isinstance(job, Views):
            return self._view(request, job), None
        if lane is None:
            lane = self._route(job, handles)
        copies = len(_overwritten_sources(request)) if request.in_place else 0
        await self.lanes.wait_for_room(lane, min(1 + copies, self.lanes.capacity))
        return self.submit(request, lane), self._group.ticket(lane, -1)

    async def ask(self, request: Request, lane: int | None, timeout: float | None) -> Any:
        if timeout is None:
            return await self._ask(request, lane)
        if not isinstance(timeout, int | float) or math.isnan(timeout):
            raise InvalidRequestError(f"timeout must be a number of seconds, not {timeout!r}")
        with anyio.move_on_after(timeout):
            return await self._ask(request, lane)
        raise DeadlineError(f"{request.op_name()} was not done within {timeout} s")

    async def _ask(self, request: Request, lane: int | None) -> Any:
        result, ticket = await self._send(request, lane)
        with self.withdrawing(ticket):
            await self.ready(result[0] if isinstance(result, tuple) else result)
        return result

    @contextlib.contextmanager
    def withdrawing(self, ticket: Ticket | None) -> Iterator[None]:
        """Withdraws a command that has not started, if its caller stops waiting for it."""
        try:
            yield
        except BaseException:
            if ticket is not None:
                error = DeadlineError("the request was withdrawn before it started")
                ticket.withdraw(Failure(error, raised=True))
            raise

    async def ready(self, tensor: Tensor) -> Tensor:
        handle = tensor.handle
        for ticket in handle.pending():
            await self.lanes.wait(ticket)
        if (failure := handle.failure) is not None:
            raise failure.error()
        return tensor

    def done(self, tensor: Tensor) -> bool:
        if get_ident() == self.lanes.thread:
            self.lanes.reap()
        return not tensor.handle.pending()

    async def download(self, tensor: Tensor, out: Array | None) -> Array:
        return await self.transfers.download(tensor, out)


def _overwritten_sources(request: Request) -> dict[str, Operand]:
    """The inputs of a write in place that it might change before it has read them."""
    target = request.tensors()[0]
    return {
        name: source
        for name, source in vars(request).items()
        if isinstance(source, Operand)
        and source.handle.shares_storage(target.handle)
        and (source.layout, source.handle.offset) != (target.layout, target.handle.offset)
    }
