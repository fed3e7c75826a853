"""A timeline of each lane, in the JSON trace format that Perfetto opens."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baracuda_actor.failure import logger
from baracuda_actor.lanes import Lanes
from baracuda_protocol import Request
from baracuda_protocol.errors import InvalidRequestError

MAX_SPANS = 200_000


class Timeline:
    def __init__(self) -> None:
        self._start = time.monotonic_ns()
        self._spans: list[tuple[Request, int, int, int, int, bool]] = []
        self.dropped = 0

    def record(
        self, request: Request, lane: int, posted: int, began: int, ended: int, failed: bool
    ) -> None:
        if len(self._spans) == MAX_SPANS:
            self.dropped += 1
        elif posted >= self._start:
            self._spans.append((request, lane, posted, began, ended, failed))

    def events(self, lanes: Lanes) -> Iterator[dict[str, Any]]:
        here = {"pid": os.getpid()}
        process = {"name": f"baracuda {lanes.backend.device}"}
        yield here | {"ph": "M", "name": "process_name", "args": process}
        for lane, name in enumerate(lanes.topology.names):
            yield here | {"ph": "M", "name": "thread_name", "tid": lane + 1, "args": {"name": name}}
        for request, lane, posted, began, ended, failed in self._spans:
            began = began or ended or posted  # It never started, and so shows as an instant.
            inputs = [f"{tensor.dtype}{list(tensor.shape)}" for tensor in request.tensors()]
            yield here | {
                "ph": "X",
                "name": request.op_name(),
                "tid": lane + 1,
                "ts": (began - self._start) / 1e3,
                "dur": max(ended - began, 0) / 1e3,
                "args": {"inputs": inputs, "waited_us": (began - posted) / 1e3, "failed": failed},
            }


@contextlib.contextmanager
def tracing(lanes: Lanes, path: str | os.PathLike[str]) -> Iterator[None]:
    lanes.check_open()
    if lanes.group.is_tracing:
        raise InvalidRequestError("this service is being traced already")
    # Opened first, so that a bad path is known before the work rather than after it.
    with Path(path).open("w") as file:
        timeline = Timeline()
        lanes.group.set_trace(timeline.record)
        try:
            yield
        finally:
            lanes.waits.reap()
            lanes.group.set_trace(None)
            file.write(json.dumps({"traceEvents": list(timeline.events(lanes))}))
            if timeline.dropped:
                logger.warning("%s lacks its last %d requests", path, timeline.dropped)
