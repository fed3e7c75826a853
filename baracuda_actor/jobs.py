"""The plan cache: all that can be worked out once for each op, layouts and static fields."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from baracuda_actor import lanes
from baracuda_actor._lane import Program
from baracuda_actor.backend import Backend
from baracuda_actor.program import Assembler
from baracuda_actor.settings import Settings
from baracuda_protocol import Empty, Request
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.layout import Layout

_LIBRARY_LANES = {"blas": lanes.BLAS, "solver": lanes.SOLVER, "fft": lanes.FFT}


class Programs(dict[int, Program]):
    """A job's program for each lane that has run it."""

    def __init__(self, make: Callable[[int], Program]) -> None:
        self._make = make

    def __missing__(self, lane: int) -> Program:
        self[lane] = self._make(lane)
        return self[lane]


class Job:
    """A request that runs on a lane."""

    def __init__(self, request: Request, layouts: Sequence[Layout], programs: Programs) -> None:
        self.layouts = () if request.in_place else tuple(layouts)
        # Whole words, because 4-bit values are written a word at a time.
        self.sizes = tuple((layout.nbytes + 3) // 4 * 4 for layout in self.layouts)
        self.programs = programs
        own = lanes.ATTENTION if request.family == "attention" else lanes.ELEMENTWISE
        self.home = _LIBRARY_LANES.get(request.family, own)
        self.followed = 0 if request.family in _LIBRARY_LANES else len(lanes.ACTORS)
        """The work follows its data to the lanes below this."""
        is_plain = len(self.layouts) == 1 and type(request).check_scalars is Request.check_scalars
        recipe = (layouts[0], self.sizes, programs, self.home, self.followed)
        self.shortcut = recipe if is_plain else None
        """All that the native `Group.shortcut` needs, if there is no more to submitting."""


class Views(list[tuple[Layout, int]]):
    """A request that runs nothing: each result's layout, and how far its handle moves."""

    shortcut = None


class JobCache(dict[Hashable, Job | Views]):
    """Drops its oldest entries, so that a hit has no bookkeeping to do.

    Views, which vary with every index, and FFT plans, which are large, each have their own queue.
    """

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend = backend
        self._views = deque[Hashable](maxlen=settings.plan_cache_size)
        self._plans = deque[Hashable](maxlen=settings.plan_cache_size)
        self._transforms = deque[Hashable](maxlen=settings.fft_plan_cache_size)

    def add(self, key: Hashable, request: Request) -> Job | Views:
        try:
            entry = self._build(request)
        except (InvalidRequestError, IndexOutOfRangeError) as error:
            raise type(error)(f"{request.op_name()}: {error}") from None
        queue = self._transforms if request.family == "fft" else self._plans
        queue = self._views if isinstance(entry, Views) else queue
        if len(queue) == queue.maxlen:
            del self[queue[0]]
        queue.append(key)
        self[key] = entry
        return entry

    def _build(self, request: Request) -> Job | Views:
        if (views := request.views()) is not None:
            return Views(layout.checked().rebased() for layout in views)
        layouts = [layout.checked() for layout in request.infer()]
        request.check_scalars()
        _, handles, scalars = request.split()
        # A plan outlives its first request, and must not keep that request's tensors alive.
        outline = request.rebind(range(len(handles)), scalars)
        # With results that can never be allocated, the command only has to say so.
        size = sum(layout.nbytes for layout in layouts)
        if isinstance(request, Empty) or not 0 < size <= self._backend.memory_size:
            return Job(request, layouts, Programs(lambda lane: _no_work(outline)))
        return Job(request, layouts, Programs(self._backend.plan(outline, layouts)))


def _no_work(request: Request) -> Program:
    """A command with no calls still allocates its results, and passes on its inputs' errors."""
    return Program(request, Assembler(0).link, formats=b"", in_place=request.in_place)
