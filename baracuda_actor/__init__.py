"""An actor-based asynchronous GPU execution service."""

import importlib
from typing import TYPE_CHECKING, Any

try:
    importlib.import_module("baracuda_actor._lane")
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"the extension in {__path__[0]} has not been built, and that folder hides any installed "
        "copy; run `pip install -e .` in the clone, or run Python from another folder",
        name=error.name,
    ) from None

from baracuda_actor import advice, ops
from baracuda_actor.actor import Actor
from baracuda_actor.deployment import Deployed
from baracuda_actor.gradients import value_and_grad
from baracuda_actor.loaders.loading import Weights, load_gguf, load_safetensors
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
from baracuda_protocol.custom import TensorMap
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

if TYPE_CHECKING:
    from baracuda_actor.pool.pool import Pool
    from baracuda_actor.pool.ray import RayPool
    from baracuda_actor.pool.settings import PoolSettings
    from baracuda_actor.remote.connecting import connect
    from baracuda_actor.remote.session import Session

_ON_FIRST_USE = {
    "Pool": "pool.pool",
    "PoolSettings": "pool.settings",
    "RayPool": "pool.ray",
    "Session": "remote.session",
    "connect": "remote.connecting",
}
"""Building the wire's messages takes time that a lone service need not spend."""


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        is_op = name[:1] != "_" and name in vars(ops)
        raise advice.not_in_module(__name__, name, f"use `ops.{name}`" if is_op else None)
    return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)


__all__ = [
    "Actor",
    "ActorSettings",
    "BaracudaError",
    "Batched",
    "CompileError",
    "DeadlineError",
    "Deployed",
    "DeviceFaultError",
    "Health",
    "IndexOutOfRangeError",
    "InvalidRequestError",
    "LinAlgError",
    "MailboxFullError",
    "OutOfMemoryError",
    "Pipeline",
    "Pool",
    "PoolSettings",
    "PrometheusCollector",
    "RayPool",
    "Service",
    "ServiceClosedError",
    "Session",
    "Settings",
    "Statistics",
    "Tensor",
    "TensorMap",
    "Weights",
    "WorkerLostError",
    "blocking",
    "connect",
    "elementwise",
    "kernel",
    "load_gguf",
    "load_safetensors",
    "op",
    "ops",
    "twin",
    "value_and_grad",
]
