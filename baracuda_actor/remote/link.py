"""The owner of the tensors that one worker holds for this client.

It applies the shape rules itself, and names the results, so that a request needs no answer.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from baracuda_actor.composites import submit_steps
from baracuda_actor.deadline import Deadlines
from baracuda_actor.deferred import Awaited, tensors_of
from baracuda_actor.host import Host, Poster
from baracuda_actor.jobs import Views
from baracuda_actor.loops import Loop
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.tracer import foreign
from baracuda_actor.remote.arrays import DeviceArrays
from baracuda_actor.remote.graphs import RemoteGraph
from baracuda_actor.remote.handles import RemoteHandle, Routine, Storage
from baracuda_actor.remote.line import Connect, Line
from baracuda_actor.remote.operations import encode_op
from baracuda_actor.remote.transfers import RemoteTransfers
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import ACTORS, Route
from baracuda_protocol import Request
from baracuda_protocol.encoding import encode_value
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.random import Random
from baracuda_protocol.request import check_call, naming
from baracuda_protocol.wire.messages import (
    MAX_ROUTINES,
    DefineOp,
    Form,
    Hello,
    Release,
    Wait,
    Withdraw,
)

_T = TypeVar("_T")

KEPT_OPS = 4096
_STREAMS = 840
"""A multiple of any number of streams that a worker can have for pipelines."""
_MOST_RELEASED = 4096


class _Op(NamedTuple):
    routine: Routine
    layouts: Sequence[Layout]


class Link(Host):
    transfers: RemoteTransfers

    def __init__(self, loop: Loop, deadlines: Deadlines, connect: Connect, hello: Hello) -> None:
        super().__init__(range(_STREAMS))
        self.loop, self.deadlines = loop, deadlines
        self.line = Line(loop, deadlines, connect, hello, self._forget)
        self.transfers = RemoteTransfers(self)
        self.interop = DeviceArrays(self)
        self.dropped_storages, self.dropped_routines = deque[int](), deque[int]()
        self._will_release = False
        self._storages = 0
        self._routines = self._released_routines = 0
        self._ops: dict[Hashable, _Op | Views] = {}
        self._reporter: int | None = None

    @property
    def device(self) -> str:  # type: ignore[override]
        return self.line.hello.device

    @property
    def pipeline_cache_size(self) -> int:  # type: ignore[override]
        return self.line.hello.pipeline_cache_size

    def _forget(self) -> None:
        self._ops.clear()
        self.transfers.close()

    def check_open(self) -> None:
        self.line.check_open()

    def borrow(self, array: Any) -> Tensor:
        return self.interop.borrow(array)

    def compile(self, name: str, lane: int, graph: Graph) -> Poster:
        return RemoteGraph(self, name, lane, graph)

    def reserve(self, count: int) -> int:
        """The first of so many new numbers for storages."""
        self._storages += count
        return self._storages - count

    def new_routine(self) -> Routine:
        if self._routines - self._released_routines >= MAX_ROUTINES:
            self.release()
        if self._routines - self._released_routines >= MAX_ROUTINES:
            raise InvalidRequestError(
                f"a session may keep {MAX_ROUTINES:,} ops and graphs; drop some of its pipelines"
            )
        self._routines += 1
        return Routine(self, self._routines - 1)

    def tensor(self, layout: Layout, number: int) -> Tensor:
        """Over a storage that the latest request makes."""
        return Tensor(layout, RemoteHandle(Storage(self, number, self.line.posted)), self)

    def submit(self, request: Request, route: Route | None = None) -> Any:
        self.line.check_open()
        if self.tracer is not None:
            return self.tracer.submit(request)
        if isinstance(request, Random):
            request = request.seeded()
        if request.is_stepwise():
            return submit_steps(request)
        key, handles, scalars = request.split()
        op = self._ops.get(key) or self._define(key, request)
        if isinstance(op, Views):
            return self._view(request, op)
        check_call(request)
        written = handles[: request.writes()]
        actor = None if route is None else ACTORS[route.home_first]
        results = self.call(op.routine, handles, scalars, op.layouts, written, actor)
        if request.is_deferred():
            return Awaited(request, results, route)
        return request.pack(request.tensors()[: len(written)] if written else results)

    def _define(self, key: Hashable, request: Request) -> _Op | Views:
        op: _Op | Views | None
        with naming(request):
            op = Views.of(request)
            layouts = [layout.checked() for layout in request.infer()] if op is None else []
        if op is None:
            op = _Op(self.new_routine(), () if request.in_place else layouts)
            encoded = encode_op(request, lambda tensor: Form.of(tensor.layout).model_dump())
            self.line.post(DefineOp(routine=op.routine.number, **encoded))
        if len(self._ops) >= KEPT_OPS:
            del self._ops[next(iter(self._ops))]
        self._ops[key] = op
        return op

    def call(
        self,
        routine: Routine,
        handles: Sequence[Any],
        numbers: Sequence[complex],
        layouts: Sequence[Layout],
        written: Sequence[RemoteHandle],
        actor: Any = None,
    ) -> list[Tensor]:
        line = self.line
        places = list(map(self.place_of, handles))
        line.check_room()
        first, count = self._storages, len(layouts)
        self._reporter = written[0].block.number if written and not count else None
        call = {
            "kind": "call",
            "routine": routine.number,
            "tensors": places,
            "numbers": list(map(encode_value, numbers)),
            "result": first,
            "results": count,
            "release": _drain(self.dropped_storages),
        }
        deadline = line.deadline()
        if actor or deadline is not None or not count:
            call |= {"target": self._reporter, "actor": actor, "deadline": deadline}
        line.post(call)
        self._storages += count
        line.posted += 1
        for handle in written:
            handle.block.written = line.posted
        return list(map(self.tensor, layouts, range(first, first + count)))

    def place_of(self, handle: Any) -> tuple[int, int]:
        if type(handle) is not RemoteHandle:
            raise foreign()
        if handle.block.link is not self:
            if refusal := self.line.refusal or handle.block.link.line.refusal:
                raise refusal.error()
            raise InvalidRequestError(
                "a tensor belongs to another service, session or worker; `shared` moves a "
                "session to its tensor's worker, so call it before making other tensors"
            )
        return handle.block.number, handle.offset

    async def send(self, request: Request, route: Route | None = None) -> Any:
        if (self.line.senders or not self.line.has_room()) and request.views() is None:
            await self.line.wait_for_room()
        return self.submit(request, route)

    async def ask(self, request: Request, route: Route | None = None) -> Any:
        result = await self.send(request, route)
        first, *others = tensors_of(result)
        written = first.handle.block.written
        try:
            await self._ready(first)
        except BaseException:
            if written > self.line.done and request.views() is None:
                self.line.post(Withdraw(request=written - 1))
            raise
        for other in others:
            other.handle.block.known_good = max(other.handle.block.known_good, written)
        return await result if type(result) is Awaited else result

    def ready(self, tensor: Tensor) -> Generator[Any, None, Tensor]:
        return self._ready(tensor).__await__()

    async def _ready(self, tensor: Tensor) -> Tensor:
        block = tensor.handle.block
        if (written := block.written) > block.known_good or block.is_shared:
            await self.line.ask(Wait, storage=block.number)
            block.known_good = max(block.known_good, written)
        elif self.line.thread is None:
            self.line.check_open()
        return tensor

    def done(self, tensor: Tensor) -> bool:
        block: Storage = tensor.handle.block
        return block.written <= max(self.line.done, block.known_good) or self.line.thread is None

    async def call_and_fetch(
        self, lane: int, call: Callable[[], Any], fetch: Callable[[Any], Awaitable[_T]]
    ) -> _T:
        await self.line.wait_for_room()
        results = call()
        if self._reporter is not None:
            await self.line.ask(Wait, storage=self._reporter)
        return await fetch(results)

    def drop(self, dropped: deque[int], number: int) -> None:
        """For finalisers, on any thread."""
        dropped.append(number)
        if not self._will_release and self.line.thread is not None:
            self._will_release = True
            self.loop.call_soon(self._release_soon)

    def _release_soon(self) -> None:
        """The next call will probably take the storages along, which saves a message."""
        self.loop.call_later(0.01, self.release)

    def release(self) -> None:
        self._will_release = False
        while self.dropped_storages or self.dropped_routines:
            storages, routines = _drain(self.dropped_storages), _drain(self.dropped_routines)
            self._released_routines += len(routines)
            self.line.post(Release(storages=storages, routines=routines))


def _drain(dropped: deque[int]) -> list[int]:
    numbers: list[int] = []
    while dropped and len(numbers) < _MOST_RELEASED:
        numbers.append(dropped.popleft())
    return numbers
