"""The owner of a service's tensors: it takes a request from a message to a posted command."""

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from threading import get_ident
from typing import Any

from baracuda_actor.interop import Interop
from baracuda_actor.jobs import Job, JobCache, Views
from baracuda_actor.lanes import Lanes
from baracuda_actor.pipelines.tracer import Tracer
from baracuda_actor.pipelines.weights import announce_write
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_actor.transfers import Transfers
from baracuda_actor.writes import overwritten_sources, with_fields
from baracuda_protocol import Clone, Request
from baracuda_protocol.errors import InvalidRequestError, MailboxFullError


class Dispatcher:
    """Creating it blocks. Where a method takes a `route`, None means the op's own."""

    def __init__(self, lanes: Lanes, settings: Settings) -> None:
        self.lanes = lanes
        self.device = lanes.backend.device
        self.jobs = JobCache(lanes.backend, lanes.topology, settings)
        self.transfers = Transfers(self, lanes, settings)
        self.interop = Interop(self, lanes)
        self.settings = settings
        self.tracer: Tracer | None = None
        """While there is one, it gets every request."""
        self.pipeline_lanes = itertools.cycle(lanes.topology.owners["pipelines"])
        self.pipeline_caches = weakref.WeakValueDictionary[int, Any]()
        """They hold libraries' resources, so closing empties them."""
        self._group = lanes.group

    def attach(self) -> None:
        """Ties it to the calling event loop."""
        self.lanes.attach()
        self.ready = self.lanes.waits.ready
        self._deadline = self.lanes.waits.deadlines.innermost

    @contextlib.contextmanager
    def tracing(self) -> Iterator[Tracer]:
        outer, self.tracer = self.tracer, Tracer(self)
        try:
            yield self.tracer
        finally:
            self.tracer = outer

    def submit(self, request: Request, route: Route | None = None) -> Any:
        if get_ident() != self.lanes.thread:
            self.lanes.raise_refusal()
        if self.tracer is not None:
            return self.tracer.submit(request)
        if self._deadline.get() is None:
            tensor = self._group.shortcut(request, route, self.jobs, Tensor, self)
            if tensor is not None:
                return tensor
        key, handles, scalars = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if isinstance(job, Views):
            return self._view(request, job)
        request.check_scalars()
        if request.in_place and (sources := overwritten_sources(request)):
            copies = {name: self.submit(Clone(source), route) for name, source in sources.items()}
            return self.submit(with_fields(request, copies), route)
        if request.in_place:
            announce_write(self._group, handles[0])
        lane = self._group.route(handles, route or job.route)
        outputs = self.lanes.post(lane, job.programs[lane], handles, scalars, job.sizes)
        if request.in_place:
            return request.tensors()[0]
        results = zip(job.layouts, outputs, strict=True)
        return request.pack([Tensor(layout, handle, self) for layout, handle in results])

    def _view(self, request: Request, views: Views) -> Any:
        source = request.tensors()[0]
        if source.owner is not self:
            raise InvalidRequestError("the tensor belongs to another service")
        if len(views) == 1 and views[0] == (source.layout, 0):
            return request.pack([source])
        return request.pack([Tensor(layout, source.handle.view(by), self) for layout, by in views])

    async def send(self, request: Request, route: Route | None = None) -> Any:
        if not self.lanes.senders and not request.in_place:
            try:
                return self.submit(request, route)
            except MailboxFullError:
                pass
        self.lanes.check_open()
        key, handles, _ = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if not isinstance(job, Job):
            return self._view(request, job)
        if request.in_place and (sources := overwritten_sources(request)):
            copies = {
                name: await self.send(Clone(source), route) for name, source in sources.items()
            }
            return await self.send(with_fields(request, copies), route)
        lane = self._group.route(handles, route or job.route)
        await self.lanes.wait_for_room(lane)
        return self.submit(request, Route.to(range(lane, lane + 1)))

    async def ask(self, request: Request, route: Route | None, timeout: float | None) -> Any:
        if timeout is not None:
            with self.lanes.waits.deadlines.within(timeout):
                return await self.ask(request, route, None)
        result = await self.send(request, route)
        first = result[0] if isinstance(result, tuple) else result
        tickets = first.handle.pending()
        try:
            await first
        except BaseException:
            if tickets and request.views() is None:  # A view's ticket is some other request's.
                self.lanes.waits.give_up(tickets[0])
            raise
        return result

    def done(self, tensor: Tensor) -> bool:
        if get_ident() == self.lanes.thread:
            self.lanes.waits.reap()
        return not tensor.handle.pending()

    async def download(self, tensor: Tensor, out: Array | None) -> Array:
        return await self.transfers.download(tensor, out)
