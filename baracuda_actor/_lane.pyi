"""The native lanes. Their source is in `native/`."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar, final

from baracuda_actor.failure import Failure
from baracuda_actor.program import Linked
from baracuda_actor.topology import Route

_T = TypeVar("_T")

HOST_COPY: int
CREW_MOVE_BYTES: int
"""The address of `crew_move_bytes`, for a foreign call."""
MAX_ARGUMENTS: int
MAX_MARKS: int
VALUE_STATUS: int
VALUE_SCRATCH: int
VALUE_OPERANDS: int
EXPIRED: int
REFUSED: int
NO_MEMORY: int
CALL_FAILED: int
BAD_DATA: int

def to_dlpack(
    keeper: object,
    pointer: int,
    device: tuple[int, int],
    dtype: tuple[int, int],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    versioned: bool,
    read_only: bool,
    /,
) -> object:
    """A capsule that holds `keeper` until its consumer is done."""

def from_dlpack(
    capsule: object, /
) -> tuple[object, int, tuple[int, int, int], tuple[int, ...], tuple[int, ...] | None, bool]:
    """Consumes a capsule: what keeps its memory, the address, dtype, shape, strides, read-only."""

@final
class Program:
    """What a command runs, on one lane.

    Without `formats`, the lane calls `function(pointers, values)` for each command. With them, it
    calls `function(generation)` for the program's foreign calls, once for each generation of its
    handles, and otherwise takes no GIL. Each
    format packs one value into two words: `q` as an integer, `f` and `d` as a complex pair of
    floats or doubles, and `x` not at all.

    It changes its first `writes` inputs in place. Its failure goes to its results or, if it makes
    none, to those inputs.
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
        patience: int = 0,
        blocks: bool = False,
        checked: bool = False,
        writes: int = 0,
    ) -> Program: ...
    def prepare(self, generation: int, /) -> None:
        """Does ahead of time what the first command would. Only its lane may call this."""

@final
class Ticket:
    """A posted command."""

    settled: bool
    failure: Failure | None
    waiters: list[Any]
    """`Group.reap` hands these back when the ticket settles."""

@final
class Handle:
    """A place in a storage. The memory goes after the last handle, and the last command."""

    storage: int
    """Names the storage for as long as that lives."""
    offset: int
    address: int
    """Valid once the command that makes the storage has started."""
    lender: Any
    readers: Any
    """One attribute for the whole storage, which is None until it is set."""
    failure: Failure | None

    def view(self, shift: int, /) -> Handle: ...
    def alias(self) -> Handle:
        """The same place, in order with this one. A failed write is reported only by its own side.

        It takes `readers` as that is now.
        """
    def pending(self) -> list[Ticket]:
        """What must settle before the tensor is ready, latest write first."""
    def park(self, loop: object, tensor: _T, /) -> Generator[Any, None, _T] | None:
        """If one ticket is pending, a `Waiter` on it that gives `tensor` or raises. Else None."""
    def pin(self) -> int:
        """Keeps the memory, once allocated, past the group's release. Gives the address."""
    def unpin(self) -> int:
        """Undoes that. Gives the storage's address if the caller must now free it, or else 0."""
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
    is_tracing: bool
    memory_limit: int
    memory_used: int

    def __new__(
        cls,
        driver: bytes,
        lanes: bytes,
        capacity: int,
        poll_time: int,
        memory_limit: int,
        nvtx: tuple[int, int],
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
        deadline: int,
        follows: tuple[Handle, ...] = (),
        /,
    ) -> list[Handle] | None:
        """Queues a command that makes one new storage for each size. None if the lane is full.

        It comes after the writes to `follows`, and takes their errors, but does not use them.
        """
    def note_use(self, handle: Handle, lane: int, number: int, /) -> None:
        """Makes the next write to a storage wait for this command of the lane."""
    def allocate(self, lane: int, size: int, /) -> Handle | None:
        """Memory for the lane's own use, or None if there is no room. Only it may call this."""
    def shortcut(
        self,
        request: object,
        route: Route | None,
        jobs: dict[Any, Any],
        kind: type,
        owner: object,
        /,
    ) -> Any:
        """Posts a request whose cached job has a `shortcut`, and gives its tensor. Else None."""
    def route(self, inputs: list[Handle], route: Route, /) -> int: ...
    def borrow(self, pointer: int, lender: object, /) -> Handle:
        """A handle to memory that lives as long as `lender` does."""
    def withdraw(self, ticket: Ticket, failure: Failure, /) -> list[Any] | None:
        """Fails a command that has not started, and gives the waiters to wake. Else None."""
    def tally(self, lane: int, /) -> tuple[int, int, int, int, int]:
        """Commands posted, settled and failed, and nanoseconds that they queued and ran."""
    def running(self, lane: int, /) -> tuple[Any, int] | None:
        """The request that the lane's stream is on, and since when."""
    def renew(self, lane: int, /) -> int:
        """Starts the next generation of the lane's handles, and gives its number."""
    def dismiss(self, lane: int, /) -> None: ...
    def set_trace(self, record: Callable[[Any, int, int, int, int, bool], None] | None, /) -> None:
        """`record` gets each request, its lane, when it was posted, began and ended, and failed."""
    def depth(self, lane: int, /) -> int:
        """How many of the lane's commands have not settled."""
    def ticket(self, lane: int, place: int, /) -> Ticket | None:
        """One of those, by its index from the oldest or, if negative, from the newest."""
    def mute(self) -> None:
        """Promises a `reap`, so that lanes need not signal the descriptor until then."""
    def poll(self, ticket: Ticket, /) -> bool:
        """Spins until the command has finished, or for the poll time. Says whether to try again."""
    def reap(self, explain: Callable[..., Failure], waiters: list[Any], /) -> None:
        """Settles the finished commands, and appends their waiters.

        For a command that failed by itself, `explain` gets its program, its lane, whether it ran
        with the current handles, the cause, two numbers that depend on that, and any exception.
        """
    def abandon(self, failure: Failure, /) -> list[Any]:
        """After `stop`, fails whatever is left without freeing it, and gives the waiters."""
    def stop(self) -> None: ...
    def release(self) -> None:
        """Frees the storages and the descriptor. The lanes must have ended, and the device too."""

@final
class Crew:
    """`buffers` has an address and an event, twice, for the lane and for each helper."""

    address: int

    def __new__(
        cls, group: Group, lane: int, copy: int, is_upload: bool, piece_size: int, buffers: bytes, /
    ) -> Crew: ...
    def convert(
        self, device: int, size: int, starts: bytes, move: Callable[[int, int], None], /
    ) -> int:
        """Copies pieces that start at these int64 bytes, and gives the driver's status.

        `move` is called with the index of each, and the address of the buffer to fill or empty.
        """
    def help(self) -> None:
        """Is a helper, until `dismiss`."""
    def dismiss(self) -> None: ...
