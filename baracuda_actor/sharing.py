"""Memory that is shared with other libraries, and how long it lives."""

from collections.abc import Callable
from functools import partial

from baracuda_actor import janitor
from baracuda_actor._lane import Handle
from baracuda_actor.backend import Backend
from baracuda_protocol.operand import Operand


class Loan:
    """Keeps our memory for another library, even after the service has closed.

    That library's last work may still be running when it lets go, so the janitor waits for it.
    """

    def __init__(self, handle: Handle, backend: Backend, *, any_stream: bool) -> None:
        janitor.start()
        self.address = handle.pin()
        self._recall = partial(_recall, handle, backend, any_stream)

    def __del__(self, later: Callable[[Callable[[], object]], None] = janitor.later) -> None:
        later(vars(self).pop("_recall"))


def _recall(handle: Handle, backend: Backend, any_stream: bool) -> None:
    backend.wait_for_others(any_stream)
    if orphan := handle.unpin():
        backend.free(orphan)


class Lender:
    """Keeps another library's memory for us. Letting go may call CUDA, so the janitor does it."""

    def __init__(self, keeper: object, read_only: bool) -> None:
        janitor.start()
        self.read_only = read_only
        self._kept = [keeper]

    def __del__(self, later: Callable[[Callable[[], object]], None] = janitor.later) -> None:
        later(self._kept.clear)


def is_read_only(tensor: Operand) -> bool:
    return tensor.handle.lender is not None and bool(tensor.handle.lender.read_only)
