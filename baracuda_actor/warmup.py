"""Doing ahead of time all that the first run of some work would do."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from baracuda_actor._lane import Program
from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.host import Host
from baracuda_actor.jobs import Job
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Request


class Warmup(Request):
    """Names the preparing of programs."""


async def run_once(owner: Host, function: Callable[..., Any], examples: Sequence[Any]) -> None:
    arguments = [
        await owner.transfers.upload(example, None) if isinstance(example, np.ndarray) else example
        for example in examples
    ]
    result = function(*arguments)
    if inspect.isawaitable(result):
        result = await result
    for tensor in _tensors_in(result):
        await tensor.numpy()  # Downloading a view takes a kernel too.


def _tensors_in(result: Any) -> Iterator[Tensor]:
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, tuple | list | Mapping):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _tensors_in(item)
    elif dataclasses.is_dataclass(result):
        yield from _tensors_in([getattr(result, one.name) for one in dataclasses.fields(result)])


async def prepare_everywhere(owner: Dispatcher) -> None:
    """Routing depends on what else is running, so a job may later land on any lane of its route."""
    lanes = owner.lanes
    wanted = {lane: owner.transfers.programs_of(lane) for lane in lanes.topology.lanes}
    for job in owner.jobs.values():
        if isinstance(job, Job):
            for lane in job.route.lanes():
                wanted[lane].append(job.programs[lane])
    preparer = Program(Warmup(), _prepare, blocks=True)
    for lane, programs in wanted.items():
        # A function's lane has nothing to prepare, and may be busy with someone else's call.
        if lane not in (
            *lanes.supervisor.dismissed,
            *lanes.topology.functions,
            lanes.topology.imports,
        ):
            await lanes.wait_for_room(lane)
            await lanes.run(lane, preparer, [], [lanes.supervisor.generations[lane], *programs])


def _prepare(pointers: tuple[int, ...], values: list[Any]) -> None:
    generation, *programs = values
    for program in programs:
        # A plan that cannot be prepared has told its own callers, and will tell the next.
        with contextlib.suppress(Exception):
            program.prepare(generation)
