"""Pipelines and batched functions that are called by name, with host arrays."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from baracuda_actor.host import Host
from baracuda_actor.moving import host_array
from baracuda_actor.pipelines.background import Context
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.items import copying, take_apart
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.pipelines.streaming import Flight, Flow, Stream
from baracuda_actor.pipelines.trees import CONSTANTS, flattened, unflatten
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.limits import MAX_NAME

_T = TypeVar("_T")


def check_name(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise InvalidRequestError(
            f"a name is 1 to {MAX_NAME} printable characters, which {name!r:.80} is not"
        )


async def with_leaves(nest: Any, change: Callable[[Any], Awaitable[Any]]) -> Any:
    """The same nest, with each array or tensor changed."""
    structure, leaves = flattened(nest, CONSTANTS)
    return unflatten(structure, iter([await change(leaf) for leaf in leaves]))


async def on_host(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return await leaf.numpy()
    return leaf if isinstance(leaf, np.number) else host_array(leaf)


class Deployment:
    """One version of what a service serves under a name."""

    def __init__(
        self, owner: Host, served: Pipeline | Batched, graphs: Sequence[Graph], version: int
    ) -> None:
        self._owner, self._served = owner, served
        self.weights = [handle for graph in graphs for handle in graph.weights.values()]
        self.is_stateful = any(key in graph.weights for graph in graphs for key in graph.state())
        self.version = version

    async def call(
        self, args: Sequence[Any], kwargs: Any, fetch: Callable[[Any], Awaitable[_T]]
    ) -> _T:
        """`fetch` gets the results, which are arrays or tensors."""
        if isinstance(self._served, Batched):
            return await fetch(await self._served(*args, **kwargs))
        args, kwargs = await with_leaves((args, kwargs), self._on_device)
        call = partial(self._served, *args, **kwargs)
        return await self._owner.call_and_fetch(self._served._lane, call, fetch)

    async def _on_device(self, leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray)
        return await self._owner.transfers.upload(leaf, None) if is_array else leaf


class Server(Context, Protocol):
    """Whatever finds a deployment by its name."""

    async def invoke(self, name: str, args: Sequence[Any], kwargs: Any) -> Any:
        """The arguments' arrays, and the results', are NumPy's."""

    async def is_stateful(self, name: str) -> bool: ...


class Deployed:
    """What `deployed(name)` gives. Each call goes to whatever has that name by then."""

    def __init__(self, server: Server, name: str) -> None:
        check_name(name)
        self._server, self._name = server, name

    def __repr__(self) -> str:
        return f"Deployed({self._name!r})"

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The results, as NumPy arrays, for arguments that are host arrays, lists or numbers."""
        self._server.check_open()
        return await self._server.invoke(self._name, *await _host_arguments(args, kwargs))

    def map(
        self,
        source: Iterable[Any] | AsyncIterable[Any],
        *,
        max_in_flight: int = 16,
        return_exceptions: bool = False,
    ) -> AsyncIterator[Any]:
        """As `Pipeline.map`, with the items spread over the workers."""
        return Stream(_Calls(self._server, self._name, source, max_in_flight, return_exceptions))


async def _host_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    structure, leaves = take_apart(args, kwargs)
    return await with_leaves(unflatten(structure, iter(leaves)), on_host)


async def _copied(leaf: Any) -> Any:
    return await copying(leaf.nbytes, leaf.copy)


class _Calls(Flow):
    def __init__(self, server: Server, name: str, *options: Any) -> None:
        super().__init__(server, *options)
        self._server, self._name = server, name

    async def _start(self, flight: Flight, args: tuple[Any, ...], is_wanted_back: bool) -> None:
        args, _ = await _host_arguments(args, {})
        flight.arguments = await with_leaves(args, _copied) if is_wanted_back else args

    async def _results(self, flight: Flight) -> Any:
        if not await self._server.is_stateful(self._name):  # State is written in item order.
            flight.posted.set()
        return await self._server.invoke(self._name, flight.arguments, {})
