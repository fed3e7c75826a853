"""The plan cache: all that can be worked out once for each op, layouts and static fields."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from baracuda_actor._lane import Program
from baracuda_actor.backend import Backend
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.tracer import trace_composite
from baracuda_actor.program import Assembler
from baracuda_actor.settings import Settings
from baracuda_actor.topology import Route, Topology
from baracuda_protocol import Empty, Request
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fft import Transform
from baracuda_protocol.layout import Layout, storage_size
from baracuda_protocol.request import Composite, naming


class SelfPlanned(Request):
    """A request that brings its own lanes and program, the same for every backend."""

    route: Route

    def program(self, backend: Backend, lane: int) -> Program:
        raise NotImplementedError


class Programs(dict[int, Program]):
    """A job's program for each lane that has run it."""

    def __init__(self, make: Callable[[int], Program]) -> None:
        self._make = make

    def __missing__(self, lane: int) -> Program:
        self[lane] = self._make(lane)
        return self[lane]


class Job:
    """A request that runs on a lane."""

    def __init__(
        self, request: Request, layouts: Sequence[Layout], programs: Programs, route: Route
    ) -> None:
        self.layouts = () if request.in_place else tuple(layouts)
        self.sizes = tuple(map(storage_size, self.layouts))
        self.programs = programs
        self.route = route
        self.is_deferred = request.is_deferred()
        is_single = len(self.layouts) == 1 and not self.is_deferred and request.pack([self]) is self
        is_plain = is_single and type(request).check_scalars is Request.check_scalars
        self.shortcut = (layouts[0], self.sizes, programs, route) if is_plain else None
        """All that the native `Group.shortcut` needs, if there is no more to submitting."""


class Views(list[tuple[Layout, int]]):
    """A request that runs nothing: each result's layout, and how far its handle moves."""

    shortcut = None

    @classmethod
    def of(cls, request: Request) -> "Views | None":
        views = request.views()
        return None if views is None else cls(layout.checked().rebased() for layout in views)


class JobCache(dict[Hashable, Job | Views]):
    """Drops its oldest entries, so that a hit has no bookkeeping to do.

    Views, which vary with every index, and FFT plans, which are large, each have their own queue.
    """

    def __init__(self, backend: Backend, topology: Topology, settings: Settings) -> None:
        self.planned = 0
        self._backend = backend
        self._topology = topology
        self._views = deque[Hashable](maxlen=settings.plan_cache_size)
        self._plans = deque[Hashable](maxlen=settings.plan_cache_size)
        self._transforms: dict[Hashable, int] = {}
        """Each with the bytes that it may hold on one stream."""
        self._oversized = deque[Hashable](maxlen=1)
        self._settings = settings

    def add(self, key: Hashable, request: Request) -> Job | Views:
        with naming(request):
            entry = self._build(request)
        limit = self._settings.fft_plan_cache_bytes // self._settings.fft.streams
        queue = self._views if isinstance(entry, Views) else self._plans
        if not isinstance(request, Transform):
            self._add_to(queue, key)
        elif (size := request.table_bytes()) > limit:
            self._add_to(self._oversized, key)
        else:
            self._make_room(limit - size)
            self._transforms[key] = size
        self[key] = entry
        return entry

    def _add_to(self, queue: deque[Hashable], key: Hashable) -> None:
        if len(queue) == queue.maxlen:
            del self[queue[0]]
        queue.append(key)

    def _make_room(self, most_bytes: int) -> None:
        kept = self._transforms
        while len(kept) >= self._settings.fft_plan_cache_size or sum(kept.values()) > most_bytes:
            del self[oldest := next(iter(kept))], kept[oldest]

    def _build(self, request: Request) -> Job | Views:
        if (views := Views.of(request)) is not None:
            return views
        if request.is_stepwise():
            raise InvalidRequestError("it is several requests, and has no plan of its own")
        layouts = [layout.checked() for layout in request.infer()]
        request.check_scalars()
        _, handles, scalars = request.split()
        # A plan outlives its first request, and must not keep that request's tensors alive.
        outline = request.rebind(range(len(handles)), scalars)
        self.planned += 1
        if isinstance(request, SelfPlanned):
            route = request.route
        else:
            route = self._topology.route_of(request)
        return Job(request, layouts, Programs(self._plan(outline, layouts)), route)

    def _plan(self, request: Request, layouts: Sequence[Layout]) -> Callable[[int], Program]:
        if isinstance(request, SelfPlanned):
            return partial(request.program, self._backend)
        # With results that can never be allocated, the command only has to say so.
        size = sum(layout.nbytes for layout in layouts)
        if isinstance(request, Empty) or not 0 < size <= self._backend.memory_size:
            return lambda lane: no_work(request)
        if isinstance(request, Composite):
            run = Run(request.op_name(), trace_composite(request))
            return partial(self._backend.graph_program, run)
        return self._backend.plan(request, layouts)


def no_work(request: Request) -> Program:
    """A command with no calls still allocates its results, and passes on its inputs' errors."""
    return Program(request, lambda _: Assembler(0).link(), formats=b"", writes=request.writes())
