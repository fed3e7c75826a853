"""A snapshot of a service's counters, which only ever rise, and of its levels."""

from collections.abc import Mapping
from dataclasses import dataclass

from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.lanes import Lanes


@dataclass(frozen=True)
class ActorStatistics:
    depth: int
    """Requests that hold a slot in its mailbox."""
    completed: int
    """Requests that have settled, the failed ones among them."""
    failed: int
    queue_seconds: float
    """The sum of their times from being posted to starting."""
    device_seconds: float
    """How long its streams have been busy with them, as the host saw it."""
    restarts: int


@dataclass(frozen=True)
class Statistics:
    device: str
    actors: Mapping[str, ActorStatistics]
    """The five actors, and then the lanes for pipelines, functions, copies and imports."""
    memory_used: int
    memory_limit: int
    plans: int
    """Requests that missed the plan cache."""
    links: int
    """Plans that a lane turned into calls, choosing algorithms and making cuFFT plans."""
    compiles: int
    loads: int
    """Kernels that were loaded, whether just compiled or read from disk."""
    errors: Mapping[str, int]
    """By class, the errors of posted requests. Results that inherit one do not add to it."""


def statistics_of(dispatcher: Dispatcher) -> Statistics:
    lanes, counts = dispatcher.lanes, dispatcher.lanes.backend.counts
    actors = {name: _actor(lanes, own) for name, own in lanes.topology.owners.items()}
    return Statistics(
        device=dispatcher.device,
        actors=actors,
        memory_used=lanes.group.memory_used,
        memory_limit=lanes.group.memory_limit,
        plans=dispatcher.jobs.planned,
        links=counts["links"],
        compiles=counts["compiles"],
        loads=counts["loads"],
        errors=dict(lanes.supervisor.errors),
    )


def _actor(lanes: Lanes, own: range) -> ActorStatistics:
    posted, settled, failed, queued, busy = map(sum, zip(*map(lanes.group.tally, own), strict=True))
    restarts = sum(lanes.supervisor.generations[lane] - 1 for lane in own)
    return ActorStatistics(posted - settled, settled, failed, queued / 1e9, busy / 1e9, restarts)
