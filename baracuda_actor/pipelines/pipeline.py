"""A function of tensors that runs as one request."""

import os
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from baracuda_actor.host import Host, Poster
from baracuda_actor.pipelines import saving
from baracuda_actor.pipelines.aliases import Aliases
from baracuda_actor.pipelines.draws import with_draws
from baracuda_actor.pipelines.graph import Trace
from baracuda_actor.pipelines.mapping import PipelineFlow
from baracuda_actor.pipelines.streaming import Stream
from baracuda_actor.pipelines.tracer import Example
from baracuda_actor.pipelines.trees import Structure, flatten, flattened, unflatten
from baracuda_actor.tensor import Tensor
from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import as_number
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Number


class Compiled(NamedTuple):
    trace: Trace
    aliases: Aliases
    post: Poster
    is_counted: bool
    """Whether `post` also takes the count of earlier calls, for random ops."""


class Pipeline:
    """What `Service.pipeline` gives. Calling it returns pending tensors, or raises
    `MailboxFullError`.
    """

    def __init__(self, owner: Host, function: Callable[..., Any], lane: int | None = None) -> None:
        if not callable(function):
            raise InvalidRequestError(f"expected a function, not {type(function).__name__}")
        self._owner = owner
        self._function = function
        self._lane = next(owner.pipeline_lanes) if lane is None else lane
        self._cache = OrderedDict[Hashable, Compiled]()
        self._calls = 0
        self._reserved = 0
        """How many more layouts the cache holds, for the sizes of a batched function."""
        self.__name__ = str(getattr(function, "__name__", type(function).__name__))
        owner.pipeline_caches[id(self._cache)] = self._cache

    def __repr__(self) -> str:
        return f"Pipeline({self.__name__!r}, {len(self._cache)} layouts)"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        owner = self._owner
        owner.check_open()
        if owner.tracer is not None:
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        structure = flatten((args, kwargs), leaves)
        examples = [x.layout if type(x) is Tensor else _number_type(x) for x in leaves]
        trace, aliases, post, is_counted = self._compiled(structure, examples)
        if aliases.matter:
            aliases.check(leaves)
        results = post([*leaves, self._calls] if is_counted else leaves)
        self._calls += 1
        return unflatten(trace.outputs, iter(results))

    def _compiled(self, structure: Structure, examples: Sequence[Example]) -> Compiled:
        key = (structure, *examples)
        if (compiled := self._cache.get(key)) is not None:
            self._cache.move_to_end(key)
            return compiled
        owner = self._owner
        with owner.tracing() as tracer:
            trace = tracer.trace(self._function, structure, examples)
        graph = with_draws(trace.graph)
        post = owner.compile(self.__name__, self._lane, graph)
        is_counted = len(graph.arguments) > len(trace.graph.arguments)
        if len(self._cache) >= owner.pipeline_cache_size + self._reserved:
            self._cache.popitem(last=False)
        compiled = self._cache[key] = Compiled(trace, Aliases(trace.graph), post, is_counted)
        return compiled

    def _compiled_like(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        """A NumPy array stands for the tensor that uploading it would give."""
        self._owner.check_open()
        structure, leaves = flattened((args, kwargs))
        return self._compiled(structure, list(map(_example_of, leaves)))

    def _compiled_as(self, trace: Trace) -> Compiled:
        """For the arguments that another trace, or one of its own, was made for."""
        arguments = trace.graph.arguments
        examples = [x.python_type if isinstance(x, Number) else x.layout for x in arguments]
        return self._compiled(trace.arguments, examples)

    def explain(self, *args: Any, format: Literal["text", "dot"] = "text", **kwargs: Any) -> str:
        """Its kernels, fusions and memory, as text or as a graph for Graphviz.

        That is for the given example arguments, or else for each layout it has been called with.
        """
        from baracuda_actor.pipelines import explaining  # It brings in every planner.

        asked = args or kwargs
        found = [self._compiled_like(args, kwargs)] if asked else list(self._cache.values())
        return explaining.explain(self.__name__, found, self._owner.device, format)

    def map(
        self,
        source: Iterable[Any] | AsyncIterable[Any],
        *,
        max_in_flight: int = 4,
        return_exceptions: bool = False,
    ) -> AsyncIterator[Any]:
        """Its results, as NumPy arrays, for each item of a source of host arrays, in order.

        An item that is a tuple holds several arguments. Up to `max_in_flight` items are between
        the source and the caller at once. With `return_exceptions`, an item's error is yielded.
        """
        flow = PipelineFlow(self._owner, self, self._lane, source, max_in_flight, return_exceptions)
        return Stream(flow)

    async def save(self, path: str | os.PathLike[str], *examples: Any) -> None:
        """Writes one file, with the weights and a graph for each example.

        An example is one argument, or a tuple of them. `Service.load_pipeline` reads the file.
        """
        await saving.save(self._owner, path, self.__name__, self._traces(examples))

    def _traces(self, examples: Sequence[Any]) -> list[Trace]:
        """With no examples, those of the layouts that it has been called with."""
        calls = [one if type(one) is tuple else (one,) for one in examples]
        found = [self._compiled_like(args, {}) for args in calls] or list(self._cache.values())
        return [one.trace for one in found]


def _example_of(leaf: object) -> Example:
    if type(leaf) is Tensor:
        return leaf.layout
    if isinstance(leaf, np.ndarray):
        return Layout.dense(leaf.shape, dtypes.named(dtypes.name_of(leaf.dtype))).checked()
    return _number_type(leaf)


def _number_type(leaf: Any) -> type:
    if isinstance(leaf, Tensor):
        leaf.done()  # This raises for one that has outlived its trace.
    try:
        return type(as_number(leaf))
    except ValueError as error:
        raise InvalidRequestError(
            "a pipeline takes tensors, numbers, bool, str and None, in tuples, lists and dicts: "
            f"{error}. `await gpu.upload(array)` makes a tensor, and `map` takes host arrays"
        ) from None
