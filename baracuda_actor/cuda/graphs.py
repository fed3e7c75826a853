"""Links a schedule into one program: CUDA graphs, and the calls that have to stay between them.

Each call is first linked alone, as for an ordinary request. Its table of values is then replaced:
weights, intermediates and fixed numbers become constants, and only what varies by call is left for
the lane to fill in.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver

from baracuda_actor import _lane
from baracuda_actor.cuda import capture
from baracuda_actor.cuda.driver import address_of, call
from baracuda_actor.cuda.kernels import Kernels
from baracuda_actor.cuda.libraries import Handles
from baracuda_actor.cuda.linker import Linker
from baracuda_actor.failure import logger, user_code
from baracuda_actor.pipelines.arena import aligned
from baracuda_actor.pipelines.graph import Node
from baracuda_actor.pipelines.lowering import operands_of, plan_of
from baracuda_actor.pipelines.passes.boundary import Parameter
from baracuda_actor.pipelines.run import Run
from baracuda_actor.program import Assembler, Linked, Slot, Word, moved


class Part(NamedTuple):
    """One call of a plan."""

    linked: Linked
    kernel_node: list[int] | None
    """The words of its `CUDA_KERNEL_NODE_PARAMS`, unless it is a library's."""
    mapped: list[Word]
    """The address in each tensor map. Its first calls encode these, in order."""

    def split(self, table: list[Word]) -> tuple[Linked, Linked]:
        """The calls to make once, in the capture, and the encodings that each replay needs."""
        varying = [
            index
            for index, address in enumerate(self.mapped)
            if isinstance(address, Slot) and isinstance(table[address.value], Slot)
        ]
        fixed = [index for index in range(len(self.linked.names)) if index not in varying]
        return self.linked.only(fixed), self.linked.only(varying)


class GraphLinker:
    """It runs on the lane, whose `handles` these are. `private` gives those to capture with."""

    def __init__(
        self, run: Run, kernels: Kernels, handles: Handles, private: Callable[[], Handles]
    ) -> None:
        self._run = run
        self._kernels = kernels
        self._handles = handles
        self._private = private
        with user_code():  # A planner may be a user's, and its bug is no fault of the lane's.
            self._tasks = run.schedule.tasks
            self.plans = [plan_of(task.node, kernels.is_hopper) for task in self._tasks]
        for kernel in dict.fromkeys(kernel for plan in self.plans for kernel in plan.kernels()):
            kernels.request(kernel)
        self._assembler = Assembler(len(run.operands()))
        self._starts: dict[int, Word] = {}
        self._workspaces: dict[int, Word] = {}

    def link(self) -> Linked:
        segments, parts = self._run.schedule.segments, []
        for tasks, is_captured in segments:
            handles = self._private() if is_captured else self._handles
            parts += [self._link(index, handles) for index in tasks]
        scratch = self._place(parts)
        for tasks, is_captured in segments:
            if not is_captured:
                self._add_calls(tasks, parts[tasks.start : tasks.stop])
            elif not self._add_graph(tasks, parts[tasks.start : tasks.stop]):
                logger.warning("%s could not be captured, so it runs call by call", self._run.name)
                self._add_calls(tasks, [self._link(index, self._handles) for index in tasks])
        return self._assembler.link(scratch)

    def _link(self, index: int, handles: Handles) -> list[Part]:
        plan, operands = self.plans[index], len(operands_of(self._tasks[index].node))
        alone = (plan._replace(calls=(one,)) for one in plan.calls)
        linkers = [Linker(one, operands, handles, self._kernels) for one in alone]
        return [Part(linker.link(), linker.kernel_node, linker.mapped) for linker in linkers]

    def _place(self, parts: list[list[Part]]) -> int:
        """Lays out the arena, with a workspace for each branch. Gives the scratch that it needs."""
        run, sizes = self._run, dict.fromkeys((task.branch for task in self._tasks), 0)
        for task, own in zip(self._tasks, parts, strict=True):
            sizes[task.branch] = max([sizes[task.branch], *(one.linked.scratch for one in own)])
        end = run.schedule.arena_size
        size = end + sum(map(aligned, sizes.values()))
        base: Word = Slot(_lane.VALUE_SCRATCH)
        if run.allocate is not None:
            self._assembler.keep(arena := run.allocate(size))
            base = arena.address
        for branch, own_size in sizes.items():
            self._workspaces[branch], end = moved(base, end), end + aligned(own_size)
        self._starts |= {key: self._assembler.operand(i) for i, key in enumerate(run.operands())}
        self._starts |= {key: handle.address for key, handle in run.graph.weights.items()}
        self._starts |= {key: moved(base, at) for key, at in run.schedule.offsets.items()}
        return 0 if run.allocate else size

    def _table(self, index: int) -> list[Word]:
        """What the lane would have given the task, had it been a request of its own."""
        node, branch, _ = self._tasks[index]
        status: Word = Slot(_lane.VALUE_STATUS)
        if node.status is not None:
            status = moved(self._starts[node.status.handle], node.status.layout.byte_offset)
        # A storage with no elements has no place, and is never read.
        starts = [self._starts.get(one.handle, 0) for one in operands_of(node)]
        return [status, self._workspaces[branch], *starts, *self._numbers(node, index)]

    def _numbers(self, node: Node, index: int) -> list[Word]:
        request = node.request
        if isinstance(request, Parameter):
            return [self._assembler.scalar(request.position, word) for word in (0, 1)]
        fields = zip(self.plans[index].formats.decode(), request.scalar_names(), strict=True)
        return [word for kind, name in fields for word in _packed(kind, getattr(request, name))]

    def _add_calls(self, tasks: range, parts: list[list[Part]]) -> None:
        for index, own in zip(tasks, parts, strict=True):
            table = self._table(index)
            for part in own:
                self._assembler.adopt(part.linked, table)
                self._assembler.extend(part.linked)

    def _add_graph(self, tasks: range, parts: list[list[Part]]) -> bool:
        varying, steps = [], []
        for step, (index, own) in enumerate(zip(tasks, parts, strict=True)):
            table = self._table(index)
            fixed = []
            for i, part in enumerate(own):
                once, encodings = part.split(table)
                fixed.append(once)
                if self._assembler.adopt(part.linked, table):
                    varying.append((step, i, encodings))
            after = [task - tasks.start for task in self._tasks[index].after if task in tasks]
            steps.append(capture.Step(fixed, after))
        self._warm_up([part.linked for own in parts for part in own if not part.kernel_node])
        captured = capture.capture(self._private().stream, steps)
        if captured is None:
            return False
        self._assembler.keep(self._handles.lease(captured.destroy))
        executable, add = int(captured.executable), partial(_add_driver_call, self._assembler)
        for step, i, encodings in varying:
            self._assembler.extend(encodings)
            words = parts[step][i].kernel_node
            assert words is not None, "a library's pointers cannot be changed"
            node = captured.nodes[step][i]
            add("cuGraphExecKernelNodeSetParams", executable, node, self._assembler.block(words))
        add("cuGraphLaunch", executable, self._handles.stream)
        return True

    def _warm_up(self, calls: list[Linked]) -> None:
        """A library may load or allocate on first use. These calls write only to the arena."""
        if calls:
            call(driver.cuStreamSynchronize, self._handles.stream)
            try:
                for linked in calls:
                    capture.run(linked)
            finally:
                call(driver.cuStreamSynchronize, self._private().stream)


def _add_driver_call(assembler: Assembler, name: str, *arguments: int) -> None:
    assembler.call(name, address_of(name), *arguments)


def _packed(kind: str, number: complex) -> tuple[int, ...]:
    """The two words of a number, as the lane packs one that comes with a command."""
    if kind == "q":
        return int(number.real) % 2**64, 0
    with np.errstate(over="ignore"):
        pair = np.array(number, np.complex64 if kind == "f" else np.complex128)
    return struct.unpack("2Q", pair.tobytes().ljust(16, b"\0"))
