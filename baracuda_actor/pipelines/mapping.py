"""Runs a pipeline over a source of host arrays, with uploads and downloads beside it."""

from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from baracuda_actor.host import Host
from baracuda_actor.pipelines.items import take_apart
from baracuda_actor.pipelines.recycling import Recycler
from baracuda_actor.pipelines.sources import Release
from baracuda_actor.pipelines.streaming import Flight, Flow
from baracuda_actor.pipelines.trees import CONSTANTS, flattened, unflatten
from baracuda_actor.tensor import Tensor


class PipelineFlow(Flow):
    def __init__(
        self,
        owner: Host,
        pipeline: Callable[..., Any],
        lane: int,
        source: Iterable[Any] | AsyncIterable[Any],
        limit: int,
        return_exceptions: bool,
    ) -> None:
        super().__init__(owner, source, limit, return_exceptions)
        self._owner = owner
        self._pipeline, self._lane = pipeline, lane
        self._arrays = Recycler(limit)

    async def _start(self, flight: Flight, args: tuple[Any, ...], is_wanted_back: bool) -> None:
        structure, leaves = take_apart(args, {})
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                flight.used = Release(self.loop)
            elif isinstance(leaf, np.ndarray):
                released = Release(self.loop)
                let_go = released.early.set if is_wanted_back else None
                leaves[place], upload = await self._owner.transfers.start_upload(leaf, let_go)
                if upload is not None:
                    flight.uploads.append(upload)
                    flight.released = released
        flight.arguments, _ = unflatten(structure, iter(leaves))

    async def _results(self, flight: Flight) -> Any:
        post = partial(self._post, flight)
        return await self._owner.call_and_fetch(self._lane, post, self._download)

    def _post(self, flight: Flight) -> Any:
        results = self._pipeline(*flight.arguments)
        flight.release()
        # With no results an error goes to the state, where the next call would inherit it.
        if flattened(results, CONSTANTS)[1]:
            flight.posted.set()
        return results

    async def _download(self, results: Any) -> Any:
        structure, leaves = flattened(results, CONSTANTS)
        arrays = [await leaf.numpy(out=self._arrays.empty(leaf.layout)) for leaf in leaves]
        return unflatten(structure, iter(arrays))
