"""The native lanes. Their source is in `native/`."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar, final

from baracuda_actor.failure import Failure
from baracuda_actor.program import Linked

_T = TypeVar("_T")

HOST_COPY: int
MAX_ARGUMENTS: int
MAX_MARKS: int
VALUE_STATUS: int
VALUE_SCRATCH: int
VALUE_OPERANDS: int
NO_MEMORY: int
CALL_FAILED: int
BAD_DATA: int
FAULTED: int

@final
class Program:
    """What a command runs, on one lane.

    Without `formats`, the lane calls `function(pointers, values)` for each command. With them, it
    calls `function()` once for the program's foreign calls, and never takes the GIL again. Each
    format packs one value into two words: `q` as an integer, `f` and `d` as a complex pair of
    floats or doubles, and `x` not at all.
    """

    request: Any
    linked: Linked

    def __new__(
        cls,
        request: Any,
        function: Callable[..., object],
        *,
        formats: bytes = ...,
        cost: int = 0,
        blocks: bool = False,
        checked: bool = False,
        in_place: bool = False,
    ) -> Program: ...

@final
class Ticket:
    """A posted command."""

    settled: bool
    failure: Failure | None
    waiters: list[Any]
    """`Group.reap` hands these back when the ticket settles."""

    def withdraw(self, failure: Failure, /) -> bool:
        """Fails the command, unless its lane has claimed it."""

@final
class Handle:
    """A place in a storage. The memory goes after the last handle, and the last command."""

    offset: int
    failure: Failure | None

    def view(self, shift: int, /) -> Handle: ...
    def pending(self) -> list[Ticket]:
        """What must settle before the tensor is ready, latest write first."""
    def park(self, loop: object, tensor: _T, /) -> Generator[Any, None, _T] | None:
        """If one ticket is pending, a `Waiter` on it that gives `tensor` or raises. Else None."""
    def shares_storage(self, other: object, /) -> bool: ...

@final
class Waiter:
    """What an asyncio task awaits. It adds itself to `waiters`."""

    def __new__(cls, loop: object, waiters: list[Any], /) -> Waiter: ...
    def __await__(self) -> Generator[Any]: ...
    def resume(self) -> None:
        """Steps the task. This must be called from a callback of its loop."""

@final
class Group:
    descriptor: int
    """Readable when there is something to reap."""
    fault: int
    memory_used: int

    def __new__(
        cls,
        driver: bytes,
        lanes: bytes,
        capacity: int,
        poll_time: int,
        memory_limit: int,
    ) -> Group: ...
    def run(self, lane: int, /) -> None:
        """Is the lane, until `stop`."""
    def watch(self, lane: int, /) -> None:
        """Reports the marks of a lane that has no side stream, until `stop`."""
    def post(
        self,
        lane: int,
        program: Program,
        inputs: list[Handle],
        values: list[Any],
        sizes: tuple[int, ...],
        /,
    ) -> list[Handle] | None:
        """Queues a command that makes one new storage for each size. None if the lane is full."""
    def shortcut(
        self, request: object, lane: int | None, jobs: dict[Any, Any], kind: type, owner: object, /
    ) -> Any:
        """Posts a request whose cached job has a `shortcut`, and gives its tensor. Else None."""
    def follow(self, inputs: list[Handle], limit: int, default: int, /) -> int:
        """The lane, below `limit`, whose newest command wrote one of the inputs."""
    def depth(self, lane: int, /) -> int:
        """How many of the lane's commands have not settled."""
    def ticket(self, lane: int, place: int, /) -> Ticket | None:
        """One of those, by its index from the oldest or, if negative, from the newest."""
    def mute(self) -> None:
        """Promises a `reap`, so that lanes need not signal the descriptor until then."""
    def poll(self, ticket: Ticket, /) -> None:
        """Spins until the command has finished, or for the poll time."""
    def reap(
        self, explain: Callable[[Program, int, int, int, BaseException | None], Failure], /
    ) -> list[Any]:
        """Settles the finished commands, and gives their waiters.

        For a command that failed by itself, `explain` gets its program, the cause, two numbers
        that depend on the cause, and any exception that it raised.
        """
    def abandon(self, failure: Failure, /) -> list[Any]:
        """After `stop`, fails whatever is left without freeing it, and gives the waiters."""
    def stop(self) -> None: ...
    def release(self) -> None:
        """Frees every storage's memory. The lanes must have ended, and the device be idle."""
    def close(self) -> None:
        """Closes the descriptor. No callback may be outstanding."""
