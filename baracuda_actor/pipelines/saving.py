"""Saves a pipeline's traces, with their weights, in one file, and makes a function of that."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio.to_thread

from baracuda_actor._lane import Handle
from baracuda_actor.gradients.tape import is_followed
from baracuda_actor.host import Host
from baracuda_actor.pipelines.graph import Trace
from baracuda_actor.pipelines.resubmit import resubmit
from baracuda_actor.pipelines.saved import container, weights
from baracuda_actor.pipelines.saved.atomic import replace_file
from baracuda_actor.pipelines.saved.reading import decode_trace
from baracuda_actor.pipelines.saved.schema import Document, SavedGraph
from baracuda_actor.pipelines.saved.signatures import signature
from baracuda_actor.pipelines.saved.writing import encode_trace
from baracuda_actor.pipelines.trees import flattened, unflatten
from baracuda_actor.staging import Array
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError


async def save(owner: Host, path: str | os.PathLike[str], name: str, traces: list[Trace]) -> None:
    owner.check_open()
    target = Path(path)
    if not traces:
        raise InvalidRequestError(
            f"cannot save {name}: it has not been traced; pass examples, as in `save(path, x)`"
        )
    graphs = [trace.graph for trace in traces]
    spans = weights.spans_of(graphs)
    tensors = weights.snapshot(owner, graphs, spans)
    try:
        saved = await anyio.to_thread.run_sync(_encode, name, traces, spans)
        arrays = {x.name: await weights.download(x, tensors.pop(key)) for key, x in spans.items()}
    finally:
        tensors.clear()  # A traceback would keep the copies of the state.
    await replace_file(target, partial(container.write, name=name, graphs=saved, arrays=arrays))


def _encode(
    name: str, traces: Sequence[Trace], spans: Mapping[int, weights.Span]
) -> list[SavedGraph]:
    try:
        return [encode_trace(trace, spans) for trace in traces]
    except InvalidRequestError as error:
        raise InvalidRequestError(f"cannot save {name}: {error}") from None


async def load(owner: Host, path: str | os.PathLike[str]) -> tuple[Callable[..., Any], list[Trace]]:
    """A function for a pipeline to trace, and what it is made of.

    The whole file is checked before anything is uploaded.
    """
    owner.check_open()
    document, traces, arrays = await anyio.to_thread.run_sync(_read, Path(path))
    handles = await weights.upload(owner, arrays)
    pairs = zip(traces, document.graphs, strict=True)
    bound = [_bound(trace, saved, handles) for trace, saved in pairs]
    return _function_of(owner, document.name, bound), bound


def _read(path: Path) -> tuple[Document, list[Trace], dict[str, Array]]:
    try:
        document, arrays = container.read(path)
        sizes = {name: weight.size for name, weight in document.weights.items()}
        return document, [decode_trace(one, sizes) for one in document.graphs], arrays
    except (ValueError, IndexOutOfRangeError) as error:
        raise InvalidRequestError(f"cannot load {path}: {error}") from None


def _bound(trace: Trace, saved: SavedGraph, handles: Mapping[str, Handle]) -> Trace:
    bound = {storage: handles[name] for name, storage in saved.weights.items()}
    return trace._replace(graph=trace.graph._replace(weights=bound))


def _function_of(owner: Host, name: str, traces: Sequence[Trace]) -> Callable[..., Any]:
    served: dict[str, Trace] = {}
    for one in traces:
        served.setdefault(signature(*unflatten(one.arguments, iter(one.graph.arguments))), one)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = signature(args, kwargs)
        if (trace := served.get(given)) is None:
            raise InvalidRequestError(
                f"{name} was given {given}, but was saved only for {' and '.join(served)}"
            )
        _, leaves = flattened((args, kwargs))
        if is_followed(owner, leaves):
            raise InvalidRequestError(f"`{name}` is a loaded pipeline, which has no backward")
        return unflatten(trace.outputs, iter(resubmit(owner, trace.graph, leaves)))

    function.__name__ = function.__qualname__ = name
    return function
