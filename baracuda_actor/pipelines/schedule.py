"""Decides what each node waits for, which nodes are captured together, and where values lie.

Nodes are dealt onto a few branches, each of which runs in order. A node's clock holds, for each
branch, the latest node there that is known to come before it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from baracuda_actor.pipelines.arena import Arena
from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.passes.boundary import calls_library
from baracuda_protocol.layout import storage_size

BRANCHES = 8
FILLS_DEVICE = 2**26
"""A node that moves this many bytes gains nothing from company, and so stays on one branch."""


class Task(NamedTuple):
    node: Node
    branch: int
    after: tuple[int, ...]
    """The tasks that it waits for, without those that it waits for through others."""


class Segment(NamedTuple):
    tasks: range
    is_captured: bool


class Schedule(NamedTuple):
    graph: Graph
    tasks: list[Task]
    segments: list[Segment]
    """They run one after another."""
    offsets: dict[int, int]
    """Of each intermediate, in the arena."""
    arena_size: int


class _Order:
    def __init__(self, branches: int) -> None:
        self.tasks: list[Task] = []
        self._clocks: list[list[int]] = []
        self._tails = [-1] * branches

    def clock_after(self, tasks: Iterable[int]) -> list[int]:
        clocks = [[-1] * len(self._tails), *(self._clocks[task] for task in tasks)]
        return [max(column) for column in zip(*clocks, strict=True)]

    def has_passed(self, clock: list[int], task: int) -> bool:
        return clock[self.tasks[task].branch] >= task

    def latest(self, tasks: Iterable[int]) -> set[int]:
        """The last of these on each branch, to follow which is to follow them all."""
        return set({self.tasks[task].branch: task for task in sorted(tasks)}.values())

    def choose(self, after: set[int], is_large: bool) -> tuple[int, set[int]]:
        """A branch that it would follow anyway, or else the longest idle. Also all it follows."""
        clock, tails = self.clock_after(after), self._tails
        passed = [tail for tail, seen in zip(tails, clock, strict=True) if seen == tail]
        branch = 0 if is_large else tails.index(max(passed) if passed else min(tails))
        return branch, (after | {tails[branch]}) - {-1}

    def add(self, node: Node, branch: int, after: set[int]) -> None:
        needed, clock = [], self.clock_after(())
        for task in sorted(after, reverse=True):
            if not self.has_passed(clock, task):
                needed.append(task)
                clock = list(map(max, clock, self._clocks[task]))
        clock[branch] = self._tails[branch] = len(self.tasks)
        self._clocks.append(clock)
        self.tasks.append(Task(node, branch, tuple(reversed(needed))))


def schedule(graph: Graph, *, captures: bool = True) -> Schedule:
    order, arena = _Order(BRANCHES if captures else 1), Arena()
    outputs = {output.handle for output in graph.outputs}
    endings = _endings(graph, outputs)
    writer: dict[int, int] = {}
    readers = defaultdict[int, set[int]](set)
    for index, node in enumerate(graph.nodes):
        reads = node.reads()
        # A guard must see every check before it, which is the order that a write would have.
        changed = [one.handle for one in (*node.targets(), node.guard) if one]
        after = {writer[one.handle] for one in reads if one.handle in writer}
        after.update(*(readers.pop(storage, ()) for storage in changed))
        size = sum(one.layout.nbytes for one in (*reads, *node.results))
        branch, after = order.choose(after, size >= FILLS_DEVICE)
        clock = order.clock_after(after)
        for one in node.results:
            if one.handle not in outputs:
                after |= arena.take(
                    one.handle, storage_size(one.layout), partial(order.has_passed, clock)
                )
        order.add(node, branch, after)
        for one in reads:
            readers[one.handle].add(index)
        writer |= dict.fromkeys([*changed, *(one.handle for one in node.results)], index)
        for storage in endings[index]:
            arena.give(storage, order.latest([writer[storage], *readers.pop(storage, ())]))
    return Schedule(graph, order.tasks, _segments(graph, captures), *arena.lay_out())


def _endings(graph: Graph, outputs: set[int]) -> defaultdict[int, list[int]]:
    """For each node, the intermediates that it is the last to use."""
    last: dict[int, int] = {}
    for index, node in enumerate(graph.nodes):
        last |= {one.handle: index for one in node.results if one.handle not in outputs}
        last |= {one.handle: index for one in node.reads() if one.handle in last}
    endings = defaultdict[int, list[int]](list)
    for storage, index in last.items():
        endings[index].append(storage)
    return endings


def _may_wait(node: Node) -> bool:
    from baracuda_actor.pipelines.lowering import plan_of  # The planners are slow to import.

    return node.request.family == "solver" and plan_of(node).may_wait()


def _segments(graph: Graph, captures: bool) -> list[Segment]:
    per_call = {one.handle for one in (*graph.arguments, *graph.outputs)}

    def can_capture(node: Node) -> bool:
        if not captures or _may_wait(node):
            return False
        operands = (*node.reads(), *node.results)
        return not calls_library(node) or per_call.isdisjoint(one.handle for one in operands)

    segments, start = [], 0
    for is_captured, run in itertools.groupby(graph.nodes, can_capture):
        tasks = range(start, start := start + len(list(run)))
        segments.append(Segment(tasks, is_captured and len(tasks) > 1))
    return segments
