"""Says why a command failed, and decides what becomes of its actor."""

import time
from collections import Counter, deque
from collections.abc import Callable

from baracuda_actor import _lane
from baracuda_actor.backend import Backend
from baracuda_actor.failure import Failure, UserError, logger
from baracuda_actor.pipelines.run import Run
from baracuda_actor.settings import Settings
from baracuda_actor.topology import Topology
from baracuda_protocol.errors import (
    BaracudaError,
    DeadlineError,
    DeviceFaultError,
    OutOfMemoryError,
)


class Supervisor:
    """An error that has a class of its own is the request's fault, and any other is the actor's."""

    def __init__(
        self,
        group: _lane.Group,
        backend: Backend,
        topology: Topology,
        settings: Settings,
        on_fault: Callable[[BaracudaError], None],
    ) -> None:
        self._group = group
        self._backend = backend
        self._topology = topology
        self._settings = settings
        self._on_fault = on_fault
        self._recent = [deque[float]() for _ in topology.actor_lanes]
        self.generations = [1 for _ in topology.lanes]
        self.dismissed: dict[int, str] = {}
        """What each lane that broke too often last failed with."""
        self.errors = Counter[str]()

    def fault(self) -> DeviceFaultError | None:
        if not self._group.fault:
            return None
        cause = self._backend.describe_fault(self._group.fault)
        return DeviceFaultError(f"the device faulted with {cause}; only a new process can use it")

    def check_device(self) -> None:
        if fault := self.fault():
            self._on_fault(fault)

    def explain(
        self,
        program: _lane.Program,
        lane: int,
        is_current: bool,
        cause: int,
        first: int,
        second: int,
        raised: BaseException | None,
    ) -> Failure:
        """The failure of a command whose inputs were sound."""
        error = self._error(program, lane, cause, (first, second), raised)
        self.check_device()
        self.errors[type(error).__name__] += 1
        # What was already under way with the old handles is part of the same breakage.
        is_broken = type(error) is BaracudaError and is_current and cause != _lane.REFUSED
        if is_broken and lane in self._topology.actor_lanes:
            self._restart(lane, error)
        return Failure(error)

    def _error(
        self,
        program: _lane.Program,
        lane: int,
        cause: int,
        details: tuple[int, int],
        raised: BaseException | None,
    ) -> BaseException:
        name, (first, second) = program.request.op_name(), details
        if cause == _lane.BAD_DATA and isinstance(program.request, Run):
            return program.request.error_of(second, first)
        if cause == _lane.BAD_DATA:
            data_error: BaracudaError = program.request.data_error(first)
            return data_error
        if fault := self.fault():
            return fault
        if cause == _lane.EXPIRED:
            return DeadlineError(f"{name} had not started by its deadline")
        if cause == _lane.REFUSED:
            return BaracudaError(self.dismissed[lane])
        if cause == _lane.NO_MEMORY:
            return OutOfMemoryError(
                f"{name}: no room for {first:,} bytes on {self._backend.device}, where this "
                f"service uses {second:,} and may use {self._group.memory_limit:,}"
            )
        if cause == _lane.CALL_FAILED:
            failed = self._backend.call_error(program.linked.names[first], second)
            return type(failed)(f"{name}: {failed}")
        return _from_exception(name, raised)

    def _restart(self, lane: int, error: BaseException) -> None:
        name, recent, limit = self._topology.names[lane], self._recent[lane], self._settings
        while recent and recent[0] < time.monotonic() - limit.restart_window:
            recent.popleft()
        if len(recent) < limit.max_restarts:
            recent.append(time.monotonic())
            self.generations[lane] = self._group.renew(lane)
            logger.warning("The %s actor goes on with new handles after: %s", name, error)
        elif lane not in self.dismissed:
            self.dismissed[lane] = f"the {name} actor stopped after {len(recent)} restarts: {error}"
            self._group.dismiss(lane)
            logger.error("%s", self.dismissed[lane])


def _from_exception(name: str, raised: BaseException | None) -> BaseException:
    if isinstance(raised, UserError):
        return raised.error
    if isinstance(raised, BaracudaError):
        return raised.with_traceback(None)
    kind = OutOfMemoryError if isinstance(raised, MemoryError) else BaracudaError
    error = kind(f"{name}: {type(raised).__name__}: {raised}")
    error.__cause__ = raised
    return error
