"""A service's statistics, for Prometheus."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from baracuda_actor.service import Service

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

# Each metric's name, the field that it shows, and its help. A counter's name ends in _total.
_OF_ACTORS = (
    ("queue_depth", "depth", "Requests in the mailbox"),
    ("requests_total", "completed", "Requests that have settled"),
    ("failed_requests_total", "failed", "Requests that failed, or whose inputs did"),
    ("queue_seconds_total", "queue_seconds", "Time from being posted to starting"),
    ("device_seconds_total", "device_seconds", "Time that the streams were busy"),
    ("restarts_total", "restarts", "Times that the actor was given new handles"),
)
_OF_SERVICES = (
    ("memory_used_bytes", "memory_used", "Memory in tensors and scratch space"),
    ("memory_limit_bytes", "memory_limit", "The most memory that the service may use"),
    ("plans_total", "plans", "Requests that missed the plan cache"),
    ("links_total", "links", "Plans that a lane turned into calls"),
    ("compiles_total", "compiles", "Kernels compiled"),
    ("loads_total", "loads", "Kernels loaded"),
)


class PrometheusCollector:
    """For `prometheus_client.REGISTRY.register`. Any thread may collect.

    One collector serves all of a registry's services. They are told apart by the label `service`,
    which is each one's place in the arguments.
    """

    def __init__(self, *services: Service) -> None:
        self._services = services

    def collect(self) -> "Iterator[Metric]":
        health = [({"service": str(i)}, gpu.health()) for i, gpu in enumerate(self._services)]
        yield _metric("healthy", "Whether health() is ok", [(at, float(h.ok)) for at, h in health])
        snapshots = [
            (labels | {"device": gpu.device}, gpu.statistics())
            for gpu, (labels, status) in zip(self._services, health, strict=True)
            if status.state != "not started"
        ]
        for name, field, text in _OF_SERVICES:
            yield _metric(name, text, [(at, getattr(s, field)) for at, s in snapshots])
        actors = [(at | {"actor": n}, a) for at, s in snapshots for n, a in s.actors.items()]
        for name, field, text in _OF_ACTORS:
            yield _metric(name, text, [(at, getattr(actor, field)) for at, actor in actors])
        errors = [(at | {"error": e}, float(n)) for at, s in snapshots for e, n in s.errors.items()]
        yield _metric("errors_total", "Errors of posted requests, by class", errors)


def _metric(name: str, text: str, samples: list[tuple[dict[str, str], float]]) -> "Metric":
    from prometheus_client.metrics_core import Metric

    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"baracuda_{name.removesuffix('_total')}", text, kind)
    for labels, value in samples:
        metric.add_sample(f"baracuda_{name}", labels, value)
    return metric
