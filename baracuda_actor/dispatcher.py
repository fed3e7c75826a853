"""The owner of a service's tensors: it takes a request from a message to a posted command."""

import math
from threading import get_ident
from typing import Any

import anyio

from baracuda_actor.jobs import Job, JobCache, Views
from baracuda_actor.lanes import Lanes, withdraw
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.transfers import Transfers
from baracuda_protocol import Clone, Request
from baracuda_protocol.errors import DeadlineError, InvalidRequestError, MailboxFullError
from baracuda_protocol.in_place import Assign
from baracuda_protocol.operand import Operand


class Dispatcher:
    """Where a method takes a `lane`, None lets the request be routed."""

    def __init__(self, lanes: Lanes, settings: Settings) -> None:
        self.lanes = lanes
        self.device = lanes.backend.device
        self.jobs = JobCache(lanes.backend, settings)
        self.transfers = Transfers(self, lanes, settings)
        self.ready = lanes.ready
        self._group = lanes.group

    def submit(self, request: Request, lane: int | None = None) -> Any:
        if get_ident() != self.lanes.thread:
            self.lanes.raise_refusal()
        tensor = self._group.shortcut(request, lane, self.jobs, Tensor, self)
        if tensor is not None:
            return tensor
        key, handles, scalars = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if isinstance(job, Views):
            return self._view(request, job)
        request.check_scalars()
        lane = self._group.follow(handles, job.followed, job.home) if lane is None else lane
        if request.in_place:
            return self._write(request, job, lane)
        outputs = self.lanes.post(lane, job.programs[lane], handles, scalars, job.sizes)
        results = zip(job.layouts, outputs, strict=True)
        return request.pack([Tensor(layout, handle, self) for layout, handle in results])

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
        if not self.lanes.senders:
            try:
                return self.submit(request, lane)
            except MailboxFullError:
                pass
        self.lanes.check_open()
        key, handles, _ = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if isinstance(job, Job):
            lane = self._group.follow(handles, job.followed, job.home) if lane is None else lane
            copies = len(_overwritten_sources(request)) if request.in_place else 0
            await self.lanes.wait_for_room(lane, min(1 + copies, self.lanes.capacity))
        return self.submit(request, lane)

    async def ask(self, request: Request, lane: int | None, timeout: float | None) -> Any:
        if timeout is not None:
            return await self._ask_within(request, lane, timeout)
        result = await self.send(request, lane)
        first = result[0] if isinstance(result, tuple) else result
        tickets = first.handle.pending()
        try:
            await first
        except BaseException:
            if request.views() is None:  # A view's ticket is that of some other request.
                withdraw(tickets[0])
            raise
        return result

    async def _ask_within(self, request: Request, lane: int | None, timeout: float) -> Any:
        if not isinstance(timeout, int | float) or math.isnan(timeout):
            raise InvalidRequestError(f"timeout must be a number of seconds, not {timeout!r}")
        with anyio.move_on_after(timeout):
            return await self.ask(request, lane, None)
        raise DeadlineError(f"{request.op_name()} was not done within {timeout} s")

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
