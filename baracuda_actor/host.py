"""What a service's own dispatcher shares with a link to another process: both own real tensors."""

import contextlib
import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from baracuda_actor.deadline import Deadlines
from baracuda_actor.jobs import Views
from baracuda_actor.loops import Loop
from baracuda_actor.moving import Mover
from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.tracer import Tracer, foreign
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_protocol import Request

_T = TypeVar("_T")


class Poster(Protocol):
    """Posts one call of a graph, whose arguments are tensors and Python's numbers."""

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]: ...

    def parts(self) -> list[Run | Node]:
        """The commands of a call: graphs, and users' functions between them."""


class Host(ABC):
    """Where a method takes a `route`, None means the op's own."""

    device: str
    loop: Loop
    deadlines: Deadlines
    transfers: Mover
    pipeline_cache_size: int

    def __init__(self, pipeline_lanes: Iterable[int]) -> None:
        self.tracer: Tracer | None = None
        """While there is one, it gets every request."""
        self.pipeline_lanes = itertools.cycle(pipeline_lanes)
        self.pipeline_caches = weakref.WeakValueDictionary[int, Any]()
        """They hold libraries' resources, so closing empties them."""

    @abstractmethod
    def check_open(self) -> None:
        """Raises unless the caller may make requests."""

    @abstractmethod
    def submit(self, request: Request, route: Route | None = None) -> Any: ...

    @abstractmethod
    async def send(self, request: Request, route: Route | None = None) -> Any: ...

    @abstractmethod
    async def ask(self, request: Request, route: Route | None = None) -> Any: ...

    @abstractmethod
    def borrow(self, array: Any) -> Tensor:
        """A tensor from another library's array."""

    @abstractmethod
    def compile(self, name: str, lane: int, graph: Graph) -> Poster: ...

    @abstractmethod
    async def call_and_fetch(
        self, lane: int, call: Callable[[], Any], fetch: Callable[[Any], Awaitable[_T]]
    ) -> _T:
        """Calls a pipeline once there is room, and gives what `fetch` makes of its results.

        It waits for the call even if that has no results, and raises its error.
        """

    @contextlib.contextmanager
    def tracing(self) -> Iterator[Tracer]:
        outer, self.tracer = self.tracer, Tracer(self)
        try:
            yield self.tracer
        finally:
            self.tracer = outer

    def _view(self, request: Request, views: Views) -> Any:
        source = request.tensors()[0]
        if source.owner is not self:
            raise foreign()
        if len(views) == 1 and views[0] == (source.layout, 0):
            return request.pack([source])
        return request.pack([Tensor(layout, source.handle.view(by), self) for layout, by in views])

    async def download(self, tensor: Tensor, out: Array | None) -> Array:
        return await self.transfers.download(tensor, out)
