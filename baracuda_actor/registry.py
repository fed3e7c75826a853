"""The deployments and tensors that one service knows by name."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

from baracuda_actor.deployment import Deployment, check_name, on_host, with_leaves
from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.pipelines import saving
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.graph import Trace
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.pipelines.replay import Replay
from baracuda_actor.pipelines.stages import Stages
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError

MAX_NAMES = 4096


def unknown(what: str, name: str, names: Sequence[str]) -> InvalidRequestError:
    others = f"there are {', '.join(map(repr, sorted(names)[:20]))}" if names else "there are none"
    return InvalidRequestError(f"there is no {what} called {name!r}; {others}")


def check_room(name: str, names: dict[str, Any]) -> None:
    check_name(name)
    if name not in names and len(names) >= MAX_NAMES:
        raise InvalidRequestError(f"there is no room for {name!r}: {MAX_NAMES} names are in use")


class Registry:
    def __init__(self, owner: Dispatcher) -> None:
        self._owner = owner
        self.loop, self.deadlines = owner.loop, owner.deadlines
        self.deployments: dict[str, Deployment] = {}
        self.tensors: dict[str, Tensor] = {}

    def clear(self) -> None:
        self.deployments.clear()
        self.tensors.clear()

    def check_open(self) -> None:
        self._owner.check_open()

    async def prepare(
        self, served: Pipeline | Batched, traces: Sequence[Trace], version: int = 0
    ) -> Deployment:
        """Compiles and captures the graphs without running them, so no data is needed."""
        pipeline = served._pipeline if isinstance(served, Batched) else served
        if pipeline._owner is not self._owner:
            raise InvalidRequestError("the pipeline belongs to another service")
        for trace in traces:
            post = pipeline._compiled_as(trace).post
            assert isinstance(post, Replay | Stages)
            await post.prepare()
        return Deployment(self._owner, served, [trace.graph for trace in traces], version)

    async def load(self, path: str | os.PathLike[str]) -> tuple[Pipeline, list[Trace]]:
        function, traces = await saving.load(self._owner, path)
        pipeline = Pipeline(self._owner, function)
        pipeline._reserved = len(traces)
        return pipeline, traces

    async def deploy(self, name: str, served: Any, examples: Sequence[Any]) -> None:
        self.check_open()
        check_room(name, self.deployments)
        if isinstance(served, str | os.PathLike) and not examples:
            self.deployments[name] = await self.prepare(*await self.load(served))
            return
        if not isinstance(served, Pipeline | Batched):
            served = Pipeline(self._owner, served)
        traces = served._traces(examples)
        if not traces and isinstance(served, Pipeline):
            raise InvalidRequestError(
                f"{served.__name__} has not been traced; pass examples, as in `deploy(name, fn, x)`"
            )
        self.deployments[name] = await self.prepare(served, traces)

    def _find(self, name: str) -> Deployment:
        if name not in self.deployments:
            raise unknown("deployment", name, [*self.deployments])
        return self.deployments[name]

    def must_stay(self, name: str) -> bool:
        """Whether another worker's copy of a deployment would miss writes to its tensors."""
        found = self._find(name)
        pairs = product(found.weights, self.tensors.values())
        return found.is_stateful or any(one.shares_storage(x.handle) for one, x in pairs)

    async def is_stateful(self, name: str) -> bool:
        return self._find(name).is_stateful

    async def invoke(self, name: str, args: Sequence[Any], kwargs: Any) -> Any:
        return await self._find(name).call(args, kwargs, partial(with_leaves, change=on_host))

    async def share(self, name: str, tensor: Tensor | None) -> None:
        self.check_open()
        check_room(name, self.tensors)
        if tensor is None:
            self.tensors.pop(name, None)
        else:
            self.tensors[name] = await check_shareable(tensor, self._owner)

    def shared(self, name: str) -> Tensor:
        self.check_open()
        check_name(name)
        if name not in self.tensors:
            raise unknown("shared tensor", name, [*self.tensors])
        return self.tensors[name]


def check_shareable(tensor: object, owner: object) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.owner is not owner:
        raise InvalidRequestError("only a tensor of this service, or session, can be shared")
    return tensor
