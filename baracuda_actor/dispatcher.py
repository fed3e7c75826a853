"""The owner of a service's tensors: it takes a request from a message to a posted command."""

from collections.abc import Awaitable, Callable
from threading import get_ident
from typing import Any, TypeVar

from baracuda_actor.composites import submit_steps
from baracuda_actor.deferred import Awaited, tensors_of
from baracuda_actor.host import Host, Poster
from baracuda_actor.interop import Interop
from baracuda_actor.jobs import Job, JobCache, Views
from baracuda_actor.lanes import Lanes
from baracuda_actor.pipelines.background import ERRORS
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.replay import Replay
from baracuda_actor.pipelines.stages import Stages, has_functions
from baracuda_actor.pipelines.weights import announce_write
from baracuda_actor.settings import Settings
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_actor.transfers import Transfers
from baracuda_actor.writes import overwritten_sources, with_fields
from baracuda_protocol import Clone, Request
from baracuda_protocol.errors import MailboxFullError
from baracuda_protocol.random import Random
from baracuda_protocol.request import check_call

_T = TypeVar("_T")


class Dispatcher(Host):
    """Creating it blocks."""

    transfers: Transfers

    def __init__(self, lanes: Lanes, settings: Settings) -> None:
        super().__init__(lanes.topology.owners["pipelines"])
        self.pipeline_cache_size = settings.pipeline_cache_size
        self.lanes = lanes
        self.device = lanes.backend.device
        self.jobs = JobCache(lanes.backend, lanes.topology, settings)
        self.transfers = Transfers(self, lanes, settings)
        self.interop = Interop(self, lanes)
        self._group = lanes.group

    def attach(self) -> None:
        """Ties it to the calling event loop."""
        self.lanes.attach()
        self.ready = self.lanes.waits.ready
        self.loop, self.deadlines = self.lanes.waits.loop, self.lanes.waits.deadlines
        self._deadline = self.deadlines.innermost

    def check_open(self) -> None:
        self.lanes.check_open()

    def borrow(self, array: Any) -> Tensor:
        return self.interop.borrow(array)

    def compile(self, name: str, lane: int, graph: Graph) -> Poster:
        return (Stages if has_functions(graph) else Replay)(self, lane, name, graph)

    def submit(self, request: Request, route: Route | None = None) -> Any:
        if get_ident() != self.lanes.thread:
            self.lanes.raise_refusal()
        if self.tracer is not None:
            return self.tracer.submit(request)
        if self._deadline.get() is None:
            tensor = self._group.shortcut(request, route, self.jobs, Tensor, self)
            if tensor is not None:
                return tensor
        if isinstance(request, Random):
            request = request.seeded()
        if request.is_stepwise():
            return submit_steps(request)
        key, handles, scalars = request.split()
        job = self.jobs.get(key) or self.jobs.add(key, request)
        if isinstance(job, Views):
            return self._view(request, job)
        check_call(request)
        if request.in_place and (sources := overwritten_sources(request)):
            copies = {name: self.submit(Clone(source), route) for name, source in sources.items()}
            return self.submit(with_fields(request, copies), route)
        for handle in handles[: (writes := request.writes())]:
            announce_write(self._group, handle)
        lane = self._group.route(handles, route or job.route)
        outputs = self.lanes.post(lane, job.programs[lane], handles, scalars, job.sizes)
        if writes:
            return request.pack(request.tensors()[:writes])
        results = zip(job.layouts, outputs, strict=True)
        tensors = [Tensor(layout, handle, self) for layout, handle in results]
        return Awaited(request, tensors, route) if job.is_deferred else request.pack(tensors)

    async def send(self, request: Request, route: Route | None = None) -> Any:
        if not self.lanes.senders and not request.in_place:
            try:
                return self.submit(request, route)
            except MailboxFullError:
                pass
        if request.is_stepwise():
            return submit_steps(request)
        self.lanes.check_open()
        if isinstance(request, Random):
            request = request.seeded()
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

    async def ask(self, request: Request, route: Route | None = None) -> Any:
        result = await self.send(request, route)
        first = result if type(result) is Tensor else tensors_of(result)[0]
        tickets = first.handle.pending()
        try:
            await first
        except BaseException:
            if tickets and request.views() is None:  # A view's ticket is some other request's.
                self.lanes.waits.give_up(tickets[0])
            raise
        return await result if type(result) is Awaited else result

    def done(self, tensor: Tensor) -> bool:
        if get_ident() == self.lanes.thread:
            self.lanes.waits.reap()
        return not tensor.handle.pending()

    async def call_and_fetch(
        self, lane: int, call: Callable[[], Any], fetch: Callable[[Any], Awaitable[_T]]
    ) -> _T:
        results, waits = await self._with_room(lane, call), self.lanes.waits
        ticket = self.lanes.newest(lane)
        try:
            fetched = await fetch(results)
            await waits.settled(ticket)
        except ERRORS:
            if ticket.failure is None:
                await waits.wait(ticket)
            raise
        finally:
            # No one else can await this call, so its failure must not be logged as never awaited.
            error = None if ticket.failure is None else ticket.failure.error()
        if error is not None:
            raise error
        return fetched

    async def _with_room(self, lane: int, call: Callable[[], _T]) -> _T:
        lanes = self.lanes
        while True:
            await lanes.wait_for_room(lane)
            try:
                return call()
            except MailboxFullError:  # It holds users' functions, and so is several commands.
                fullest = max((lane, *lanes.topology.functions), key=lanes.group.depth)
                if not lanes.group.depth(fullest):
                    raise
            await lanes.waits.settled(lanes.group.ticket(fullest, 0))
