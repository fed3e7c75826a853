"""One GPU: its memory pool, and each lane's streams, events and handles."""

import contextlib
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cuda.bindings import driver

from baracuda_actor import _lane
from baracuda_actor.backend import OLDEST_CAPABILITY, OLDEST_CUDA
from baracuda_actor.cuda import blas, fft, foreign, solver  # noqa: F401 - for `emit`
from baracuda_actor.cuda.driver import address_of, call, describe
from baracuda_actor.cuda.graphs import GraphLinker
from baracuda_actor.cuda.kernels import Kernels
from baracuda_actor.cuda.libraries import Handles, load_libraries, nvtx_functions, status_error
from baracuda_actor.cuda.linker import Linker
from baracuda_actor.cuda.ordering import new_event, wait_for_others
from baracuda_actor.cuda.reuse import borrowed, borrowed_pool
from baracuda_actor.pipelines.run import Run
from baracuda_actor.program import Linked
from baracuda_actor.settings import Settings
from baracuda_protocol import Request
from baracuda_protocol.errors import BaracudaError
from baracuda_protocol.layout import Layout
from kernels_cuda import planning
from kernels_cuda.compiler import Compiler
from kernels_cuda.plan import Plan

_LANE_FUNCTIONS = (  # In the order of the native `Driver`.
    "cuMemAllocFromPoolAsync",
    "cuMemFreeAsync",
    "cuMemPoolTrimTo",
    "cuEventRecord",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuStreamWaitEvent",
    "cuStreamQuery",
    "cuStreamAddCallback",
)

# Rough rates, which only have to tell a quick command from a slow one.
_NANOSECONDS_A_CALL = 3000
_BYTES_A_NANOSECOND = 1000
_FLOPS_A_NANOSECOND = 20_000


class CudaBackend:
    def __init__(self, ordinal: int, settings: Settings, priorities: Sequence[int]) -> None:
        self._ordinal = ordinal
        self.device = f"cuda:{ordinal}"
        call(driver.cuInit, 0)
        gpu = call(driver.cuDeviceGet, ordinal)
        compiler = Compiler(_architecture(gpu), settings.cache_dir, settings.cache_size)
        # The context is kept for good: loaded kernels and pinned arrays outlive a service.
        self._context = call(driver.cuDevicePrimaryCtxRetain, gpu)
        self.enter_thread()
        load_libraries()
        self.memory_size = int(call(driver.cuDeviceTotalMem, gpu))
        self.copy_function = address_of("cuMemcpyAsync")
        self.nvtx = nvtx_functions()
        self._patience = round(settings.replay_poll_time * 1e9) if settings.poll_time else 0
        self.counts = compiler.counts
        self._kernels = Kernels(ordinal, compiler, settings)
        self._streams: list[int] = []
        self._handles: list[Handles] = []
        self._private: dict[int, Handles] = {}
        with contextlib.ExitStack() as self._owned:
            self.pool = self._owned.enter_context(borrowed_pool(ordinal))
            self.driver = _words([*map(address_of, _LANE_FUNCTIONS), self.pool])
            ring = 16 * settings.mailbox_size
            status, free = self.pin(ring * len(priorities))
            self._owned.callback(free)
            self.lanes = b"".join(
                self._add_lane(priority, status + lane * ring, settings.completion == "callback")
                for lane, priority in enumerate(priorities)
            )
            self._owned = self._owned.pop_all()

    def _borrow(self, create: Any, *arguments: int) -> int:
        return self._owned.enter_context(borrowed(self._ordinal, create, *arguments))

    def _add_stream(self, priority: int) -> int:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._streams.append(self._borrow(driver.cuStreamCreateWithPriority, flags, -priority))
        return self._streams[-1]

    def _add_handles(self, priority: int) -> Handles:
        handles = Handles(self._add_stream(priority))
        self._owned.callback(handles.close)
        return handles

    def _add_lane(self, priority: int, status: int, uses_callbacks: bool) -> bytes:
        self._handles.append(self._add_handles(priority))
        side_stream = self._add_stream(priority) if uses_callbacks else 0
        flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        if not uses_callbacks:  # A watcher would otherwise spin while it waits.
            flags |= driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC
        events = [self._borrow(driver.cuEventCreate, flags) for _ in range(_lane.MAX_MARKS)]
        return _words([self._handles[-1].stream, side_stream, status, *events])

    def enter_thread(self) -> None:
        call(driver.cuCtxSetCurrent, self._context)

    def stream(self, lane: int) -> int:
        return self._handles[lane].stream

    def plan(self, request: Request, results: Sequence[Layout]) -> Callable[[int], _lane.Program]:
        plan = planning.plan(request, results, self._kernels.is_hopper)
        for kernel in plan.kernels():
            self._kernels.request(kernel)
        operands = len(request.tensors()) + (0 if request.in_place else len(results))

        def program(lane: int) -> _lane.Program:
            def link(generation: int) -> Linked:
                self.counts["links"] += 1
                handles = _renewed(self._handles[lane], generation)
                return Linker(plan, operands, handles, self._kernels).link()

            return _lane.Program(
                request,
                link,
                formats=plan.formats,
                cost=_cost(plan),
                blocks=plan.may_wait(),
                checked=plan.checked,
                writes=request.writes(),
            )

        return program

    def graph_program(self, run: Run, lane: int) -> _lane.Program:
        def link(generation: int) -> Linked:
            self.counts["links"] += 1
            handles = _renewed(self._handles[lane], generation)
            private = partial(self._private_handles, lane, generation)
            linker = GraphLinker(run, self._kernels, handles, private)
            return linker.link()._replace(cost=sum(map(_cost, linker.plans)))

        return _lane.Program(
            run,
            link,
            formats=run.formats(),
            patience=self._patience if run.is_replayed else 0,
            blocks=any(node.request.family == "solver" for node in run.graph.nodes),
            checked=run.checks_data(),
            writes=len(run.state),
        )

    def _private_handles(self, lane: int, generation: int) -> Handles:
        """Those that a lane captures with. Other threads ask its own stream how far it has got."""
        if lane not in self._private:
            self._private[lane] = self._add_handles(0)
        return _renewed(self._private[lane], generation)

    def new_event(self) -> int:
        return self._borrow(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def synchronize(self, lane: int) -> None:
        call(driver.cuStreamSynchronize, self.stream(lane))

    def pin(self, size: int) -> tuple[int, Callable[[], None]]:
        self.enter_thread()
        flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
        address = int(call(driver.cuMemHostAlloc, size, flags))
        return address, partial(_in_context, self._context, driver.cuMemFreeHost, address)

    def register(self, address: int, size: int) -> Callable[[], None]:
        self.enter_thread()
        call(driver.cuMemHostRegister, address, size, driver.CU_MEMHOSTREGISTER_PORTABLE)
        return partial(_in_context, self._context, driver.cuMemHostUnregister, address)

    def describe_fault(self, code: int) -> str:
        return describe(code)

    def call_error(self, name: str, code: int) -> BaracudaError:
        return status_error(name, code)

    def foreign_scope(self, lane: int) -> contextlib.AbstractContextManager[object]:
        return foreign.scope(self._ordinal, self.stream(lane))

    def foreign_array(self, layout: Layout, address: int, owner: object) -> Any:
        return foreign.array(self._ordinal, layout, address, owner)

    def follow_stream(self, stream: int, lane: int) -> None:
        with new_event() as event:
            call(driver.cuEventRecord, event, stream)
            call(driver.cuStreamWaitEvent, self.stream(lane), event, 0)

    def wait_for_others(self, any_stream: bool) -> None:
        wait_for_others(self._context, any_stream=any_stream)

    def free(self, address: int) -> None:
        driver.cuMemFreeAsync(address, driver.CU_STREAM_PER_THREAD)
        driver.cuStreamSynchronize(driver.CU_STREAM_PER_THREAD)

    def wait_idle(self) -> None:
        for stream in self._streams:
            driver.cuStreamSynchronize(stream)

    def close(self) -> None:
        self._kernels.close()
        self.wait_idle()
        self._owned.close()


def _renewed(handles: Handles, generation: int) -> Handles:
    if handles.generation != generation:
        call(driver.cuStreamSynchronize, handles.stream)
        handles.renew(generation)
    return handles


def _in_context(context: Any, function: Any, address: int) -> None:
    driver.cuCtxSetCurrent(context)
    function(address)


def _architecture(gpu: Any) -> str:
    names = driver.CUdevice_attribute
    major = call(
        driver.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu
    )
    minor = call(
        driver.cuDeviceGetAttribute, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu
    )
    if (major, minor) < OLDEST_CAPABILITY:
        raise BaracudaError(f"the GPU has compute capability {major}.{minor}, but 8.0 is needed")
    if divmod(call(driver.cuDriverGetVersion) // 10, 100) < OLDEST_CUDA:
        raise BaracudaError(
            "the NVIDIA driver is too old for CUDA 13; install version 580 or later"
        )
    return f"sm_{major}{minor}"


def _cost(plan: Plan) -> int:
    work = plan.bytes_moved // _BYTES_A_NANOSECOND + plan.flops // _FLOPS_A_NANOSECOND
    return min(_NANOSECONDS_A_CALL * len(plan.calls) + work, 10**12)


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}Q", *values)
