"""The messages between a client and a worker, and between a client and the daemon."""

from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from baracuda_protocol import dtypes
from baracuda_protocol.layout import ALIGNMENT, MAX_ELEMENTS, MAX_RANK, Layout
from baracuda_protocol.limits import MAX_NAME, MAX_OPERANDS

MAX_ROUTINES = 2**14

_T = TypeVar("_T")

Items: TypeAlias = Annotated[list[_T], Field(fail_fast=True)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**62)]
Distance: TypeAlias = Annotated[int, Field(ge=-MAX_ELEMENTS, le=MAX_ELEMENTS)]
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Place: TypeAlias = tuple[Count, Annotated[Distance, Field(multiple_of=ALIGNMENT)]]
"""A storage, and the bytes from its start."""


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


class Form(Model):
    """A layout. Strides and the offset count elements."""

    dtype: Name
    shape: Items[Count] = Field(max_length=MAX_RANK)
    strides: Items[Distance] = Field(max_length=MAX_RANK)
    offset: Distance = 0

    @classmethod
    def of(cls, layout: Layout) -> "Form":
        shape, strides, dtype, offset = layout
        return cls(dtype=dtypes.name_of(dtype), shape=[*shape], strides=[*strides], offset=offset)

    def layout(self) -> Layout:
        if len(self.shape) != len(self.strides):
            raise ValueError(f"strides {self.strides} do not fit shape {self.shape}")
        dtype = dtypes.named(self.dtype)
        return Layout(tuple(self.shape), tuple(self.strides), dtype, self.offset).checked()


class Error(Model):
    type: Name
    text: str


class Carrier(Model):
    """Takes the next `size` bytes of its frame's data, and the next `files` descriptors."""

    size: Count = 0
    files: int = Field(default=0, ge=0, le=1)


class Question(Model):
    """Gets exactly one `Answer` or `Failed` with the same number."""

    question: Count


class Hello(Model):
    """A worker's first message."""

    kind: Literal["hello"] = "hello"
    worker: Count
    generation: Count
    device: Name
    credits: Count
    """How many requests may be sent beyond those that `Progress` has reported."""
    questions: Count
    """How many may be unanswered."""
    inline_size: Count
    """The most bytes that one message may carry, or ask for."""
    clock: Count | None
    """Its monotonic clock if it is on another machine, where no memory can be shared."""
    poll_time: float
    pipeline_cache_size: Count
    close_timeout: float | None


class Answer(Question, Carrier):
    kind: Literal["answer"] = "answer"
    value: Any = None
    done: Count = 0
    """As in `Progress`, which it saves. It is 0 if it tells nothing."""


class Failed(Question):
    kind: Literal["failed"] = "failed"
    error: Error


class Progress(Model):
    """The first `done` requests have settled."""

    kind: Literal["progress"] = "progress"
    done: Count


class Closing(Model):
    """The worker will finish what it has. Later requests fail with this error."""

    kind: Literal["closing"] = "closing"
    error: Error


class Goodbye(Model):
    """Why the connection is about to end."""

    kind: Literal["goodbye"] = "goodbye"
    error: Error


class Cancel(Model):
    kind: Literal["cancel"] = "cancel"
    question: Count


class DefineOp(Model):
    """Numbers an op with all that is the same from call to call. Each tensor is a `Form`."""

    kind: Literal["define_op"] = "define_op"
    routine: Count
    op: str = Field(max_length=1000)
    fields: dict[str, Any]


class DefineGraph(Model):
    """Numbers a pipeline's graph, which has the form that a saved one has."""

    kind: Literal["define_graph"] = "define_graph"
    routine: Count
    name: str
    stream: Count
    graph: dict[str, Any]
    weights: dict[str, tuple[Place, Count]]
    """Where each starts, and its bytes."""
    offsets: Items[Distance] = Field(max_length=MAX_OPERANDS)
    """Of each tensor among its arguments, in elements."""


class Call(Model):
    """A request. Its results are the storages from `result` on."""

    kind: Literal["call"] = "call"
    routine: Count
    tensors: Items[Place] = Field(max_length=MAX_OPERANDS)
    numbers: Items[Any] = Field(max_length=MAX_OPERANDS)
    result: Count
    results: Count = Field(le=MAX_OPERANDS)
    target: Count | None = None
    """With no results, the storage that reports its error."""
    actor: Literal["blas", "solver", "fft", "elementwise", "attention"] | None = None
    deadline: Count | None = None
    """In nanoseconds of the worker's monotonic clock."""
    release: Items[Count] = []
    """Storages to let go of first."""


class Upload(Carrier):
    """A request for a storage of `length` bytes, which are its data unless `Write`s will follow."""

    kind: Literal["upload"] = "upload"
    storage: Count
    length: Count


class Import(Carrier):
    """A request for a row-major copy of an array that lies in an exported allocation."""

    kind: Literal["import"] = "import"
    storage: Count
    form: Form
    length: Count
    error: Error | None = None
    """Why there is no allocation. The storage then reports this."""


class Release(Model):
    kind: Literal["release"] = "release"
    storages: Items[Count] = []
    routines: Items[Count] = []


class Wait(Question):
    """Is answered when the storage is ready."""

    kind: Literal["wait"] = "wait"
    storage: Count


class Withdraw(Model):
    """Fails a request, unless it has started. Requests are counted from 0."""

    kind: Literal["withdraw"] = "withdraw"
    request: Count


class Synchronize(Question):
    kind: Literal["synchronize"] = "synchronize"


class OpenRing(Question):
    """Its answer is a `Ring`, with the descriptor of that memory."""

    kind: Literal["open_ring"] = "open_ring"


class Ring(Model):
    slots: Count
    slot_size: Count


class _Copy(Question):
    storage: Count
    start: Distance
    length: Count
    slot: Count | None = None
    """Of the ring. Without one, the bytes go with the message or its answer."""


class Write(_Copy, Carrier):
    kind: Literal["write"] = "write"


class Read(_Copy):
    kind: Literal["read"] = "read"


class Export(Carrier):
    """A copy, in an exported allocation. The answer comes on the socket that this carries."""

    kind: Literal["export"] = "export"
    place: Place
    form: Form


class Measure(Carrier):
    """The worker's statistics. The answer comes on the socket that this carries."""

    kind: Literal["measure"] = "measure"


class Share(Question):
    kind: Literal["share"] = "share"
    name: Name
    place: Place
    form: Form


class Borrow(Question):
    """Makes `storage` stand for a shared tensor. Its answer is a `Form`, or null if it has none."""

    kind: Literal["borrow"] = "borrow"
    name: Name
    storage: Count


class HostArray(Model):
    """An argument or a result of `Invoke`, in row-major order."""

    dtype: Name
    shape: Items[Count] = Field(max_length=MAX_RANK)
    start: Count | None = None
    """Where it is in the message's data."""
    storage: Count | None = None
    """Or else the storage that holds it."""
    is_scalar: bool = False


class Invoke(Question, Carrier):
    """Calls a deployment. Its answer is `Invoked`, or null if the worker does not serve it."""

    kind: Literal["invoke"] = "invoke"
    name: Name
    version: Count
    """The newest that the client has heard from."""
    arguments: Any
    result: Count
    """The first of the storages that may hold large results."""
    deadline: Count | None = None


class Invoked(Model):
    version: Count
    results: Any


class Open(Question):
    """Its answer carries a socket to that worker, or else to the least loaded."""

    kind: Literal["open"] = "open"
    worker: Count | None = None


class Locate(Question):
    """Its answer is a `Placement`."""

    kind: Literal["locate"] = "locate"
    name: Name
    what: Literal["deployment", "tensor"]


class Placement(Model):
    workers: Items[Count] = Field(min_length=1)
    attempts: int = Field(default=1, ge=1)
    """How often a call may be run, if its workers are lost."""
    is_stateful: bool = False


class Batching(Model):
    max_batch_size: Count
    max_delay: float
    pad_to: Items[Count] | None


class Deploy(Question, Carrier):
    """Carries a saved pipeline's file."""

    kind: Literal["deploy"] = "deploy"
    name: Name
    batching: Batching | None = None


class Publish(Question):
    """Tells where a `Share` was made or, with no worker, ends it."""

    kind: Literal["publish"] = "publish"
    name: Name
    worker: tuple[Count, Count] | None
    """Its number and generation."""


class Survey(Question):
    """Its answer is a `PoolStatus`."""

    kind: Literal["survey"] = "survey"


class WorkerStatus(Model):
    worker: int
    device: str
    state: Literal["starting", "ready", "stopped"]
    generation: int
    """How many workers have had this place, itself included."""
    pid: int | None = None
    clients: int = 0
    queues: dict[str, int] = {}
    """The unfinished requests of each actor."""
    memory_used: int = 0
    memory_limit: int = 0
    problem: str | None = None
    """What became of the worker before it."""


class PoolStatus(Model):
    workers: list[WorkerStatus]
    deployments: list[str]
    shared: list[str]


ToWorker: TypeAlias = (
    DefineOp | DefineGraph | Call | Upload | Import | Release | Cancel | Wait | Synchronize
) | (OpenRing | Write | Read | Export | Measure | Share | Borrow | Invoke | Withdraw)
ToDaemon: TypeAlias = Open | Locate | Deploy | Publish | Survey | Cancel
ToClient: TypeAlias = Hello | Answer | Failed | Progress | Closing | Goodbye
