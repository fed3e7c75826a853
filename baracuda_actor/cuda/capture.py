"""Records calls as a CUDA graph, with any order between them, from one private stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from baracuda_actor.cuda.driver import call
from baracuda_actor.cuda.libraries import status_error
from baracuda_actor.cuda.ordering import capturing
from baracuda_actor.program import Linked

ATTEMPTS = 3


class Step(NamedTuple):
    parts: Sequence[Linked]
    after: Sequence[int]
    """The earlier steps that it follows."""


class Captured(NamedTuple):
    graph: Any
    executable: Any
    nodes: list[list[int]]
    """For each part of each step, the last node that it made."""

    def destroy(self) -> None:
        driver.cuGraphExecDestroy(self.executable)
        driver.cuGraphDestroy(self.graph)


def run(part: Linked) -> None:
    if failed := part.run():
        raise status_error(*failed)


def capture(stream: int, steps: Sequence[Step]) -> Captured | None:
    """None if every attempt was ruined, as another thread does by synchronising the device."""
    for _ in range(ATTEMPTS):
        with capturing:
            recorded = _attempt(stream, steps)
        if recorded is not None:
            graph, nodes = recorded
            try:
                return Captured(graph, call(driver.cuGraphInstantiate, graph, 0), nodes)
            except Exception:
                driver.cuGraphDestroy(graph)
                raise
    return None


def _attempt(stream: int, steps: Sequence[Step]) -> tuple[Any, list[list[int]]] | None:
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    call(driver.cuStreamBeginCapture, stream, mode)
    try:
        nodes = _record(stream, steps)
    except Exception:
        code, graph = driver.cuStreamEndCapture(stream)
        if code:
            return None
        driver.cuGraphDestroy(graph)
        raise
    code, graph = driver.cuStreamEndCapture(stream)
    return None if code else (graph, nodes)


def _record(stream: int, steps: Sequence[Step]) -> list[list[int]]:
    replace = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    ends: list[list[int]] = []
    nodes: list[list[int]] = []
    for parts, after in steps:
        leaves = list(dict.fromkeys(node for step in after for node in ends[step]))
        if ends and leaves != ends[-1]:
            handles = list(map(driver.CUgraphNode, leaves))
            update = driver.cuStreamUpdateCaptureDependencies
            call(update, stream, handles, None, len(handles), replace)
        nodes.append([])
        for part in parts:
            run(part)
            leaves = _leaves(stream)
            nodes[-1].append(leaves[-1])
        ends.append(leaves)
    return nodes


def _leaves(stream: int) -> list[int]:
    """The nodes that the stream's next call would follow."""
    code, _, _, _, leaves, *_ = driver.cuStreamGetCaptureInfo(stream)
    if code:
        raise status_error("cuStreamGetCaptureInfo", code)
    return [int(node) for node in leaves]
