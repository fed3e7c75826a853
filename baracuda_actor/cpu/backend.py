"""Runs NumPy twins on the lanes, over memory that the lanes take from the C heap."""

import contextlib
import ctypes
import mmap
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from baracuda_actor import _lane
from baracuda_actor.cpu import (  # noqa: F401 - importing a family registers its twins
    attention,
    attention_cache,
    attention_positions,
    blas,
    blas_convolution,
    counting,
    elementwise,
    fft,
    fused,
    gguf,
    index,
    index_scatter,
    loss_ctc,
    loss_entropy,
    loss_margins,
    moe,
    norm,
    norm_backward,
    quant,
    random,
    reduce,
    scan,
    selection,
    shape,
    shape_joins,
    shape_moves,
    solver,
    solver_systems,
    sort,
    sparsemax,
    vision_grids,
    vision_pools,
    vision_regions,
    vision_resizing,
    vision_suppression,
    vision_windows,
)
from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.graphs import graph_program
from baracuda_actor.cpu.twin import runner_of
from baracuda_actor.pipelines.run import Run
from baracuda_protocol import Request
from baracuda_protocol.errors import BaracudaError, OutOfMemoryError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand


class CpuBackend:
    device = "cpu"
    driver = b""
    nvtx = (0, 0)
    copy_function = _lane.HOST_COPY

    def __init__(self, lane_count: int) -> None:
        self.lanes = bytes(8 * (3 + _lane.MAX_MARKS) * lane_count)
        self.counts = Counter[str]()
        self.memory_size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def plan(self, request: Request, results: Sequence[Layout]) -> Callable[[int], _lane.Program]:
        tensors, names, compute = request.tensors(), request.scalar_names(), runner_of(request)

        def run(pointers: tuple[int, ...], scalars: list[Any]) -> None:
            targets = pointers[: len(results)] if request.in_place else pointers[len(tensors) :]
            bound = request.over([x.over(at) for x, at in zip(tensors, pointers, strict=False)])
            vars(bound).update(zip(names, scalars, strict=True))
            compute(bound, [*map(Operand, results, targets)])

        return lambda lane: _lane.Program(request, run, blocks=True, writes=request.writes())

    def graph_program(self, run: Run, lane: int) -> _lane.Program:
        return graph_program(run)

    def new_event(self) -> int:
        return 0

    def pin(self, size: int) -> tuple[int, Callable[[], None]]:
        try:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise OutOfMemoryError(f"no room for {size:,} bytes on the host") from error
        return ctypes.addressof(ctypes.c_char.from_buffer(memory)), memory.close

    def register(self, address: int, size: int) -> Callable[[], None]:
        return lambda: None

    def stream(self, lane: int) -> int:
        return 0

    def describe_fault(self, code: int) -> str:
        return f"error {code}"

    def call_error(self, name: str, code: int) -> BaracudaError:
        return BaracudaError(f"{name} gave status {code}")

    def foreign_scope(self, lane: int) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def foreign_array(self, layout: Layout, address: int, owner: object) -> Any:
        return values(Operand(layout, address, owner))

    def free(self, address: int) -> None:
        ctypes.CDLL(None).free(ctypes.c_void_p(address))

    def follow_stream(self, stream: int, lane: int) -> None:
        """The host has no streams."""

    def synchronize(self, lane: int) -> None:
        """So there is none to wait for."""

    def wait_for_others(self, any_stream: bool) -> None:
        """Nor do other libraries queue work on it."""

    def enter_thread(self) -> None:
        """Any thread may use the host."""

    def wait_idle(self) -> None:
        """A command is complete as soon as its lane has run it."""

    def close(self) -> None:
        """There is nothing beyond the lanes' memory."""
