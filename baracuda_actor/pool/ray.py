"""A pool whose workers are Ray actors. Ray is imported only once such a pool is made."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import anyio

from baracuda_actor.pipelines.items import is_count
from baracuda_actor.pool.launching import Launcher
from baracuda_actor.pool.pool import BasePool
from baracuda_actor.pool.settings import PoolSettings
from baracuda_actor.settings import Settings
from baracuda_protocol.errors import BaracudaError, InvalidRequestError

if TYPE_CHECKING:
    from baracuda_actor.pool.ray_launching import Actors

_DEFAULTS = {"max_restarts": -1, "scheduling_strategy": "SPREAD"}
_RESOURCES = {"cuda": {"num_gpus": 1}, "cpu": {"num_cpus": 1}}
_RESERVED = frozenset(
    {"name", "get_if_exists", "lifetime"}
    | {"max_concurrency", "max_pending_calls", "max_task_retries"}
)


class RayPool(BasePool):
    """Runs `workers` Ray actors: by default one for each GPU of the cluster, or one on the CPU.

    `ray.init` must have been called. `actor_options` are those of `ray.remote`, and the rest is as
    for `Pool`.
    """

    def __init__(
        self,
        device: Literal["cuda", "cpu"] = "cuda",
        workers: int | None = None,
        *,
        actor_options: Mapping[str, Any] | None = None,
        setup: str | None = None,
        settings: Settings | None = None,
        pool_settings: PoolSettings | None = None,
    ) -> None:
        super().__init__(setup, settings, pool_settings)
        if device not in ("cuda", "cpu"):
            raise InvalidRequestError(
                f"device must be 'cuda' or 'cpu', not {device!r}; Ray chooses each worker's GPU"
            )
        if workers is not None and not is_count(workers):
            raise InvalidRequestError(f"workers must be 1 or more, not {workers!r}")
        self._device, self._workers = device, workers
        self._options = _DEFAULTS | _RESOURCES[device] | _checked_options(actor_options)
        self._kind_of_actors = _import_actors()
        self._actors: Actors | None = None

    async def _place_workers(self) -> tuple[Launcher, list[str]]:
        self._actors = self._kind_of_actors(self._options)
        gpus = await self._actors.count_gpus()
        if not (workers := self._workers or (1 if self._device == "cpu" else gpus)):
            raise BaracudaError(
                "the Ray cluster has no GPU; pass `workers` to wait for some, or device='cpu'"
            )
        return self._actors, [self._device] * workers

    async def aclose(self) -> None:
        """Closes its sessions, lets the workers finish what they have, and removes the actors."""
        with anyio.CancelScope(shield=True):
            try:
                await super().aclose()
            finally:
                actors, self._actors = self._actors, None
                if actors is not None and os.getpid() == self._pid:
                    await actors.aclose()


def _checked_options(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise InvalidRequestError(f"actor_options must be a dict, not {options!r}")
    if reserved := sorted(_RESERVED.intersection(options or ())):
        raise InvalidRequestError(f"the actor option {reserved[0]!r} is for the pool to decide")
    return dict(options or {})


def _import_actors() -> "type[Actors]":
    try:
        from baracuda_actor.pool.ray_launching import Actors
    except ModuleNotFoundError as error:
        raise BaracudaError(
            f"RayPool needs Ray ({error}); `pip install 'baracuda-actor[ray]'`"
        ) from error
    return Actors
