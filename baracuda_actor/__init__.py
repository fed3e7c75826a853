"""An actor-based asynchronous GPU execution service."""

from baracuda_actor import ops
from baracuda_actor.service import Service
from baracuda_actor.settings import Settings
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import (
    BaracudaError,
    CompileError,
    DeadlineError,
    DeviceFaultError,
    IndexOutOfRangeError,
    InvalidRequestError,
    LinAlgError,
    MailboxFullError,
    OutOfMemoryError,
    ServiceClosedError,
    WorkerLostError,
)

__all__ = [
    "BaracudaError",
    "CompileError",
    "DeadlineError",
    "DeviceFaultError",
    "IndexOutOfRangeError",
    "InvalidRequestError",
    "LinAlgError",
    "MailboxFullError",
    "OutOfMemoryError",
    "Service",
    "ServiceClosedError",
    "Settings",
    "Tensor",
    "WorkerLostError",
    "ops",
]
