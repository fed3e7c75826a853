"""The messages between a supervisor and its workers. Both are always of one release."""

from typing import Literal, TypeAlias

from baracuda_actor.pool.settings import PoolSettings
from baracuda_protocol.wire.messages import (
    Answer,
    Batching,
    Cancel,
    Carrier,
    Error,
    Failed,
    Goodbye,
    Model,
    Question,
)


class Start(Question):
    """Its answer, once `setup` has run, is `Started`."""

    kind: Literal["start"] = "start"
    worker: int
    generation: int
    device: str
    settings: str
    """As JSON that admits infinity."""
    limits: PoolSettings
    setup: str | None
    is_local: bool
    allows_kernels: bool


class Started(Model):
    pid: int
    device: str
    deployments: dict[str, bool]
    """Those of `setup`, and whether each has state, or reads a shared tensor."""
    tensors: list[str]


class Attach(Carrier):
    """Carries a client's socket."""

    kind: Literal["attach"] = "attach"


class Stage(Question, Carrier):
    """Loads a deployment beside the one in use. Its answer is whether it has state."""

    kind: Literal["stage"] = "stage"
    name: str
    version: int
    batching: Batching | None


class Switch(Question):
    """Serves that staged version from now on, or else nothing, under the name."""

    kind: Literal["switch"] = "switch"
    name: str
    version: int | None


class Discard(Model):
    """Drops what is staged."""

    kind: Literal["discard"] = "discard"


class Claim(Question):
    """Numbers the shared tensor of that name. Its answer is whether the worker still has one."""

    kind: Literal["claim"] = "claim"
    name: str
    claim: int


class Unshare(Model):
    """Drops a shared tensor, unless the name has been shared or claimed again. Setup's have 0."""

    kind: Literal["unshare"] = "unshare"
    name: str
    claim: int


class Drain(Model):
    """Finishes what it has taken, tells its clients this, and ends."""

    kind: Literal["drain"] = "drain"
    error: Error


class Beat(Model):
    kind: Literal["beat"] = "beat"
    detached: int
    """How many clients have left so far."""
    queues: dict[str, int]
    memory_used: int
    memory_limit: int


Order: TypeAlias = Start | Attach | Stage | Switch | Discard | Claim | Unshare | Drain | Cancel
Report: TypeAlias = Beat | Answer | Failed | Goodbye
