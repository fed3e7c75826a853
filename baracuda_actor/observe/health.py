"""Whether a service can be trusted with more work."""

import time
from dataclasses import dataclass, field
from typing import Literal

from baracuda_actor.lanes import Lanes


@dataclass(frozen=True)
class Health:
    """It is true if, and only if, the service is running and has no problems."""

    ok: bool = field(init=False)
    state: Literal["not started", "running", "faulted", "closed"]
    problems: tuple[str, ...] = ()
    """A device fault, actors that have stopped, and requests that have run for too long."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "ok", self.state == "running" and not self.problems)

    def __bool__(self) -> bool:
        return self.ok


def health_of(lanes: Lanes, slow_request_time: float) -> Health:
    if fault := lanes.supervisor.fault():
        return Health("faulted", (str(fault),))
    if lanes.thread is None:
        return Health("closed")
    if lanes.waits.loop.has_ended():
        return Health("closed", ("the event loop that started it has ended",))
    problems = list(lanes.supervisor.dismissed.values())
    for lane, name in enumerate(lanes.topology.names):
        if running := lanes.group.running(lane):
            request, since = running
            if (seconds := (time.monotonic_ns() - since) / 1e9) > slow_request_time:
                problems.append(f"{request.op_name()} has run on {name} for {seconds:.2f} s")
    return Health("running", tuple(problems))
