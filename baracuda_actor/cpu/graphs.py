"""Runs a graph's twins in order, on the memory plan that a GPU would have."""

from functools import cache
from typing import Any

import numpy as np

from baracuda_actor._lane import Handle, Program
from baracuda_actor.cpu.twin import runner_of
from baracuda_actor.failure import user_code
from baracuda_actor.pipelines.passes.boundary import Parameter
from baracuda_actor.pipelines.run import Run
from baracuda_protocol.fields import as_number
from baracuda_protocol.status import Report


def graph_program(run: Run) -> Program:
    @cache
    def prepare() -> tuple[Handle | None, dict[int, int], list[Any]]:
        """The arena, the addresses that never change, and each node with its twin."""
        with user_code():
            schedule = run.schedule
        # A twin raises at bad data, so nothing after it runs and there is nothing to report.
        nodes = [node for node in schedule.graph.nodes if not isinstance(node.request, Report)]
        arena = run.allocate(schedule.arena_size) if run.allocate else None
        addresses = {key: handle.address for key, handle in run.graph.weights.items()}
        return arena, addresses, [(node, runner_of(node.request)) for node in nodes]

    def execute(pointers: tuple[int, ...], numbers: list[Any]) -> None:
        (arena, addresses, steps), schedule = prepare(), run.schedule
        scratch = np.empty(0 if arena else schedule.arena_size, np.uint8)
        start = arena.address if arena else scratch.ctypes.data
        addresses = addresses | {key: start + at for key, at in schedule.offsets.items()}
        addresses |= zip(run.operands(), pointers, strict=True)
        for node, compute in steps:
            tensors = [one.over(addresses.get(one.handle, 0)) for one in node.request.tensors()]
            request = node.request.over(tensors)
            if isinstance(request, Parameter):
                request = request.rebind([], [as_number(numbers[request.position])])
            results = [one.over(addresses[one.handle]) for one in node.results]
            compute(request, results or tensors[: request.writes()])

    return Program(run, execute, blocks=True, writes=len(run.state))
