"""Serves single items with a function of whole batches."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np

from baracuda_actor.failure import Failure
from baracuda_actor.host import Host
from baracuda_actor.moving import host_array
from baracuda_actor.pipelines.background import (
    ERRORS,
    FINAL_ERRORS,
    why_cancelled,
    without_locals,
)
from baracuda_actor.pipelines.gathering import Call, Gatherer
from baracuda_actor.pipelines.graph import Trace
from baracuda_actor.pipelines.items import is_count, take_apart
from baracuda_actor.pipelines.pipeline import Compiled, Pipeline
from baracuda_actor.pipelines.stacking import Kind, bucket_of, kind_of, split, stack
from baracuda_actor.pipelines.tracer import foreign
from baracuda_actor.pipelines.trees import Structure
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError, OutOfMemoryError

_MOST_SIGNATURES = 4096
_LONGEST_DELAY = 1e9
"""JSON has no infinity."""


class Batched:
    """What `Service.batched` gives. Concurrent calls whose items are alike share a batch."""

    def __init__(
        self,
        owner: Host,
        fn: Callable[..., Any],
        max_batch_size: int,
        max_delay: float,
        pad_to: Sequence[int] | None,
    ) -> None:
        self._sizes = _batch_sizes(max_batch_size)
        self._buckets = _buckets(pad_to)
        self._pipeline = fn if isinstance(fn, Pipeline) else Pipeline(owner, fn)
        if self._pipeline._owner is not owner:
            raise InvalidRequestError("the pipeline belongs to another service")
        self._owner = owner
        self._loop, self._deadlines = owner.loop, owner.deadlines
        self._gatherer = Gatherer(self._loop, self._sizes[-1], _delay(max_delay))
        self._options: dict[str, Any] = {
            "max_batch_size": self._sizes[-1],
            "max_delay": min(float(max_delay), _LONGEST_DELAY),
            "pad_to": self._buckets or None,
        }
        self._kinds: dict[Hashable, Kind] = {}
        """By the shapes and dtypes of items that are nothing but arrays."""
        self._warm = set[Kind]()
        self._reserve(len(self._buckets) or 1)

    def __repr__(self) -> str:
        return f"Batched({self._pipeline.__name__!r}, sizes={self._sizes})"

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """One item's rows of the results: NumPy arrays, or ready tensors if the item had any."""
        self._owner.check_open()
        leaves: Sequence[Any] = args
        signature = tuple([(x.shape, x.dtype) if type(x) is np.ndarray else None for x in args])
        if kwargs or (kind := self._kinds.get(signature)) is None:
            structure, leaves = await self._take_apart(args, kwargs)
            kind = kind_of(structure, leaves, bucket_of(leaves, self._buckets))
            if not kwargs and None not in signature:
                self._remember(signature, kind)
        call = Call(leaves, self._deadlines.current(), self._serve)
        self._gatherer.add(kind, call)
        try:
            if call.deadline is None:
                await self._loop.park(call.waiters)
            else:
                with call.deadline.enforce():
                    await self._loop.park(call.waiters)
        except BaseException:
            self._gatherer.discard(kind, call)
            raise
        if call.failure is not None:
            raise call.failure.error()
        return call.result

    async def warmup(self, /, *args: Any, **kwargs: Any) -> None:
        """Runs items like this one at every batch size, cut or padded to every length."""
        self._owner.check_open()
        structure, leaves = await self._take_apart(args, kwargs)
        for kind, item in self._at_every_length(structure, leaves):
            for size in self._sizes:
                await self._run(kind, size, await self._prepare(kind, [item] * size))

    def _traces(self, examples: Sequence[Any]) -> list[Trace]:
        """One for each batch size and length of each example item."""
        traces = []
        for example in examples:
            structure, leaves = take_apart(example if type(example) is tuple else (example,), {})
            leaves = [leaf if isinstance(leaf, Tensor) else host_array(leaf) for leaf in leaves]
            for (kind, _), size in product(self._at_every_length(structure, leaves), self._sizes):
                layouts = [column.layout(size) for column in kind.columns]
                compiled = self._pipeline._compiled(structure, layouts)
                _check(self._pipeline.__name__, compiled, size)
                traces.append(compiled.trace)
        return traces

    def _at_every_length(
        self, structure: Structure, leaves: list[Any]
    ) -> Iterator[tuple[Kind, Any]]:
        for bucket in self._buckets or (None,):
            item = [leaf[:bucket] if leaf.shape else leaf for leaf in leaves]
            bucket_of(item, self._buckets)  # This refuses lengths that differ.
            self._warm.add(kind := kind_of(structure, item, bucket))
            self._reserve(len(self._warm))
            yield kind, item

    def _reserve(self, kinds: int) -> None:
        self._pipeline._reserved = max(self._pipeline._reserved, kinds * len(self._sizes))

    def _remember(self, signature: Hashable, kind: Kind) -> None:
        if len(self._kinds) >= _MOST_SIGNATURES:
            self._kinds.clear()
        self._kinds[signature] = kind

    async def _take_apart(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Structure, list[Any]]:
        structure, leaves = take_apart(args, kwargs)
        if not leaves:
            raise InvalidRequestError("an item needs at least one array, number or tensor")
        for place, leaf in enumerate(leaves):
            if not isinstance(leaf, Tensor):
                leaves[place] = host_array(leaf)
            elif leaf.owner is cast(object, self._owner):
                await leaf  # One that has failed would fail the whole batch.
            else:
                raise foreign()
        return structure, leaves

    async def _serve(self, kind: Kind, calls: list[Call]) -> None:
        try:
            await self._serve_by_halves(kind, calls)
        except ERRORS as error:
            self._fail(calls, error)
        except BaseException:
            self._fail(calls, why_cancelled(self._owner))
            raise

    async def _serve_by_halves(self, kind: Kind, calls: list[Call]) -> None:
        parts = [calls]
        while parts:
            part = [call for call in parts.pop() if call.is_wanted()]
            if part and not await self._attempt(kind, part):
                parts += [part[len(part) // 2 :], part[: len(part) // 2]]

    async def _attempt(self, kind: Kind, calls: list[Call]) -> bool:
        """Settles the calls and says so, unless some of them might succeed without the others."""
        post = None
        try:
            post = await self._prepare(kind, [call.leaves for call in calls])
            results = await self._run(kind, len(calls), post)
        except FINAL_ERRORS:
            raise
        except Exception as error:
            may_help = post is not None or isinstance(error, OutOfMemoryError)
            post = None  # The error's traceback keeps this frame.
            if may_help and len(calls) > 1:
                without_locals(error)
                return False
            self._fail(calls, error)
        else:
            for call, result in zip(calls, results, strict=True):
                call.result = result
            self._wake(calls)
        return True

    async def _prepare(self, kind: Kind, items: Sequence[Sequence[Any]]) -> Callable[[], Any]:
        """Stacks and traces a batch, and gives the call that posts it."""
        size = next(size for size in self._sizes if size >= len(items))
        args, kwargs = await stack(self._owner, kind, items, size)
        _check(self._pipeline.__name__, self._pipeline._compiled_like(args, kwargs), size)
        return partial(self._pipeline, *args, **kwargs)

    async def _run(self, kind: Kind, count: int, post: Callable[[], Any]) -> Sequence[Any]:
        fetch = partial(split, self._owner, kind, count)
        return await self._owner.call_and_fetch(self._pipeline._lane, post, fetch)

    def _fail(self, calls: list[Call], error: BaseException) -> None:
        calls = [call for call in calls if call.is_waiting]
        failure = Failure(without_locals(error), raised=True)
        for call in calls:
            call.failure = failure
        self._wake(calls)

    def _wake(self, calls: list[Call]) -> None:
        waiters = []
        for call in calls:
            call.is_waiting = False
            waiters += call.waiters
        self._loop.wake(waiters)


def _check(name: str, compiled: Compiled, size: int) -> None:
    if compiled.aliases.matter:  # That is `Graph.state()`, without a walk over every node.
        raise InvalidRequestError(
            f"{name} writes in place to an argument or to state, so it cannot be batched: padding "
            "and reruns would repeat the write"
        )
    shapes = [output.shape for output in compiled.trace.graph.outputs]
    if not shapes or any(shape[:1] != (size,) for shape in shapes):
        raise InvalidRequestError(
            f"{name} must return tensors whose first dimension is the batch, but for a batch of "
            f"{size} their shapes are {shapes}"
        )


def _batch_sizes(largest: int) -> list[int]:
    if not is_count(largest):
        raise InvalidRequestError(f"max_batch_size must be 1 or more, not {largest!r}")
    return [*(2**power for power in range(int(largest - 1).bit_length())), int(largest)]


def _buckets(pad_to: object) -> list[int]:
    if pad_to is None:
        return []
    lengths = list(pad_to) if isinstance(pad_to, Iterable) else []
    if not lengths or not all(map(is_count, lengths)):
        raise InvalidRequestError(f"pad_to must be lengths such as (32, 64, 128), not {pad_to!r}")
    return sorted(set(map(int, lengths)))


def _delay(seconds: object) -> float:
    if not isinstance(seconds, int | float | np.integer | np.floating) or not float(seconds) >= 0:
        raise InvalidRequestError(f"max_delay must be 0 seconds or more, not {seconds!r}")
    return float(seconds)
