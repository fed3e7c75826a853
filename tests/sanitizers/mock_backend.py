"""A backend over `mock_driver.c`, which takes the lanes down the paths that a GPU would."""

import contextlib
import ctypes
import struct
from collections import Counter
from unittest import mock

import baracuda_actor as ba
from baracuda_actor import _lane, lifecycle
from baracuda_actor.program import Assembler, Slot
from baracuda_protocol import Clone
from baracuda_protocol.fields import Scalar
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from tests.waiting import until

ILLEGAL_ADDRESS = 700
QUICK, SLOW = 3000, 10**9
_LANE_FUNCTIONS = (  # In the order of the native `Driver`.
    "allocate",
    "free",
    "trim",
    "record",
    "query_event",
    "synchronize_event",
    "wait_event",
    "query_stream",
    "add_callback",
)


class _LikeFirst(Request):
    """Every tensor here is a dense vector of int64."""

    def infer(self):
        return [Layout.dense(self.x.shape, self.x.dtype)]


@message
class Sum(_LikeFirst):
    """`x + y + number`, by way of scratch space if there is any."""

    x: Operand
    y: Operand
    number: Scalar = 0
    scratch: int = 0


class Accumulate(Sum):
    in_place = True


@message
class Held(_LikeFirst):
    """Waits for a gate, and then gives the first element of `x`."""

    x: Operand
    gate: Scalar
    scratch: int = 0

    def infer(self):
        return [Layout.dense((1,), self.x.dtype)]


@message
class Checked(_LikeFirst):
    """A copy whose kernel sets the status word."""

    x: Operand
    status: Scalar

    def data_error(self, status):
        return ba.IndexOutOfRangeError(f"status {status}")


@message
class Returning(_LikeFirst):
    """A copy whose first foreign call gives this code."""

    x: Operand
    code: Scalar


class Driver:
    def __init__(self, path):
        self._library = ctypes.CDLL(str(path))

    def address(self, name):
        return ctypes.cast(self._library[f"mock_{name}"], ctypes.c_void_p).value

    def call(self, name, *words, result=ctypes.c_int):
        function = self._library[f"mock_{name}"]
        function.restype = result
        return function(*map(ctypes.c_int64, words))


class Counters:
    """Named atomic words that the driver shares."""

    names = ()

    def __init__(self, driver):
        self._driver = driver
        self.address = _zeros(8 * len(self.names))

    def __getitem__(self, name):
        return self._driver.call("read", self._address_of(name), result=ctypes.c_int64)

    def add(self, name, amount):
        self._driver.call("add", self._address_of(name), amount)

    def _address_of(self, name):
        return self.address + 8 * self.names.index(name)


class Device(Counters):
    names = ("fault", "capacity", "used", "refusals", "trims", "callbacks", "watches", "waits")

    def fault(self):
        self.add("fault", ILLEGAL_ADDRESS)


class Gate(Counters):
    """Holds the stream of each `Held` that names it. Leaving its `with` block opens it."""

    names = ("open", "entered")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.open()

    def open(self):
        self.add("open", 1)

    def open_at_exit(self):
        self._driver.call("open_at_exit", self.address)

    async def entered(self):
        await until(lambda: self["entered"])


class MockBackend:
    device = "cuda:0"
    memory_size = 2**32

    def __init__(self, driver, capacity=memory_size, nvtx=(0, 0)):
        self._driver = driver
        self._streams = []
        self._lane_streams = []
        self.state = Device(driver)
        self.state.add("capacity", capacity)
        self.nvtx = nvtx
        self.counts = Counter()
        self.prepared = []
        """The op, lane and generation of each program that has been prepared."""
        self.is_closed = False
        self.copy_function = driver.address("copy")
        self.driver = _words(*map(driver.address, _LANE_FUNCTIONS), self.state.address)

    @contextlib.asynccontextmanager
    async def service(self, **settings):
        gpu = await self.start(**settings)
        try:
            yield gpu
        finally:
            await gpu.aclose()

    async def start(self, **settings):
        defaults = {"mailbox_size": 1024, "staging_size": 2**20, "copy_threads": 2}
        with mock.patch.object(lifecycle, "open_backend", self._open):
            return await ba.Service("cuda", ba.Settings(**defaults | settings)).start()

    def gate(self):
        return Gate(self._driver)

    def _open(self, device, settings, priorities):
        self.lanes = b"".join(self._add_lane(settings) for _ in priorities)
        return self

    def _add_stream(self):
        stream = self._driver.call("create_stream", self.state.address, result=ctypes.c_void_p)
        self._streams.append(stream)
        return stream

    def _add_lane(self, settings):
        self._lane_streams.append(self._add_stream())
        side_stream = self._add_stream() if settings.completion == "callback" else 0
        status = _zeros(16 * settings.mailbox_size)
        events = [_zeros(16) for _ in range(_lane.MAX_MARKS)]
        return _words(self._lane_streams[-1], side_stream, status, *events)

    def stream(self, lane):
        return self._lane_streams[lane]

    def plan(self, request, results):
        def program(lane):
            def prepare(generation):
                self.prepared.append((request.op_name(), lane, generation))
                return self._link(request, results[0].size, self.stream(lane))

            return _lane.Program(
                request,
                prepare,
                formats=b"q" * len(request.scalar_names()),
                cost=SLOW if isinstance(request, Held) else QUICK,
                checked=isinstance(request, Checked),
                writes=request.in_place,
            )

        return program

    def _link(self, request, count, stream):
        operands = len(request.tensors()) + (not request.in_place)
        assembler = Assembler(operands)
        x, number = assembler.operand(0), assembler.scalar(0)
        out = x if request.in_place else assembler.operand(operands - 1)
        scratch = getattr(request, "scratch", 0)

        def call(name, *words):
            assembler.call(name, self._driver.address(name), *words)

        match request:
            case Sum():
                y, x = assembler.operand(1), Slot(_lane.VALUE_SCRATCH) if scratch else out
                call("sum", stream, x, assembler.operand(0), y, count, number)
            case Held():
                call("hold", stream, number)
            case Checked():
                call("check", stream, Slot(_lane.VALUE_STATUS), number)
            case Returning():
                call("return", number)
            case _:
                assert isinstance(request, Clone), request
        if x != out:
            call("copy", out, x, 8 * count, stream)
        return assembler.link(scratch)

    def new_event(self):
        self._driver.call("record", event := _zeros(16), self.stream(0))
        return event

    def synchronize(self, lane):
        if code := self._driver.call("synchronize", self.stream(lane)):
            raise self.call_error("the copy", code)

    def pin(self, size):
        memory = [ctypes.create_string_buffer(size)]
        return ctypes.addressof(memory[0]), memory.clear

    def describe_fault(self, code):
        return f"error {code}"

    def call_error(self, name, code):
        return ba.BaracudaError(f"{name} gave status {code}")

    def free(self, address):
        self._driver.call("free_now", self.state.address, address)

    def enter_thread(self):
        """There is no context."""

    def wait_for_others(self, any_stream):
        """No other library has streams."""

    def wait_idle(self):
        for stream in self._streams:
            self._driver.call("synchronize", stream)

    def close(self):
        self.wait_idle()
        while self._streams:
            self._driver.call("destroy_stream", self._streams.pop())
        self.is_closed = True


class HostBackend(MockBackend):
    """Has no driver, like the CPU backend, whose imports are slow under a sanitizer. It clones."""

    def __init__(self, driver):
        super().__init__(driver)
        self.driver, self.copy_function = b"", _lane.HOST_COPY

    def _link(self, request, count, stream):
        assembler = Assembler(operands=2)
        ends = (assembler.operand(1), assembler.operand(0))
        assembler.call("copy", self.copy_function, *ends, 8 * count)
        return assembler.link()


def _zeros(size):
    """It is never freed, since a stream can outlive its service, and the interpreter too."""
    calloc = ctypes.CDLL(None).calloc
    calloc.restype = ctypes.c_void_p
    return calloc(ctypes.c_size_t(size), ctypes.c_size_t(1))


def _words(*values):
    return struct.pack(f"{len(values)}Q", *values)
