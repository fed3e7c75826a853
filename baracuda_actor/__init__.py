"""An actor-based asynchronous GPU execution service."""

from baracuda_actor import ops
from baracuda_actor.actor import Actor
from baracuda_actor.observe.health import Health
from baracuda_actor.observe.metrics import PrometheusCollector
from baracuda_actor.observe.statistics import Statistics
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.portal import blocking
from baracuda_actor.service import Service
from baracuda_actor.settings import ActorSettings, Settings
from baracuda_actor.spelling import op
from baracuda_actor.tensor import Tensor
from baracuda_actor.user_ops import elementwise, kernel, twin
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
    "Actor",
    "ActorSettings",
    "BaracudaError",
    "Batched",
    "CompileError",
    "DeadlineError",
    "DeviceFaultError",
    "Health",
    "IndexOutOfRangeError",
    "InvalidRequestError",
    "LinAlgError",
    "MailboxFullError",
    "OutOfMemoryError",
    "Pipeline",
    "PrometheusCollector",
    "Service",
    "ServiceClosedError",
    "Settings",
    "Statistics",
    "Tensor",
    "WorkerLostError",
    "blocking",
    "elementwise",
    "kernel",
    "op",
    "ops",
    "twin",
]
