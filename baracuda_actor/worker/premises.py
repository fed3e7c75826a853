"""What all the connections of one worker share."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NoReturn

from baracuda_actor._lane import Handle, Program
from baracuda_actor.deployment import Deployment
from baracuda_actor.failure import UserError
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.weights import alias_of, announce_write
from baracuda_actor.remote.channel import File, Parcel
from baracuda_actor.remote.questions import answer
from baracuda_actor.service import Service
from baracuda_actor.tensor import Tensor
from baracuda_actor.worker.orders import Stage, Start
from baracuda_protocol import Request
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.wire.messages import Hello

QUESTIONS = 2048
INLINE_SIZE = 2**17
DISTANT_INLINE_SIZE = 2**20
"""With no ring, large arrays go in messages too."""


class Refusal(Request):
    """Names a request that the worker would not take."""


def _raise(pointers: tuple[int, ...], values: list[BaseException]) -> NoReturn:
    raise UserError(values[0])


class Premises:
    """`fail` ends the process."""

    def __init__(self, gpu: Service, start: Start, fail: Callable[[str], NoReturn]) -> None:
        self.owner, self.gpu, self.registry = gpu._running(), gpu, gpu._names()
        self.limits, self.allows_kernels, self.fail = start.limits, start.allows_kernels, fail
        self.draining: BaseException | None = None
        """What new requests get, once it takes no more."""
        self.staged: dict[tuple[str, int], Deployment] = {}
        """By name and version."""
        self._claims = dict.fromkeys(self.registry.tensors, 0)
        """The supervisor's number for each shared tensor that it knows of."""
        settings = gpu.settings
        polls = settings.poll_time and start.is_local
        self.hello = Hello(
            worker=start.worker,
            generation=start.generation,
            device=gpu.device,
            credits=min(start.limits.client_requests, settings.mailbox_size),
            questions=QUESTIONS,
            inline_size=INLINE_SIZE if start.is_local else DISTANT_INLINE_SIZE,
            clock=None if start.is_local else 0,
            poll_time=settings.replay_poll_time if polls else 0.0,
            pipeline_cache_size=settings.pipeline_cache_size,
            close_timeout=settings.close_timeout if math.isfinite(settings.close_timeout) else None,
        )
        self._refusals = [Program(Refusal(), _raise, writes=writes) for writes in (0, 1)]
        self._loop = asyncio.get_running_loop()
        self._awake_until = 0.0

    def stay_awake(self) -> None:
        """Keeps the loop turning for a moment, as a client that was answered tends to ask again."""
        if self.hello.poll_time and self.hello.device != "cpu":  # There, lanes need the GIL.
            if not self._awake_until:
                self._loop.call_soon(self._turn)
            self._awake_until = time.monotonic() + self.hello.poll_time

    def _turn(self) -> None:
        if time.monotonic() < self._awake_until:
            self._loop.call_soon(self._turn)
        else:
            self._awake_until = 0

    def refuse(self, error: BaseException, results: int, target: Handle | None) -> list[Handle]:
        """Posts a command that fails, so that its error travels as any other request's does."""
        lanes, inputs = self.owner.lanes, [] if target is None else [target]
        lane, program = lanes.topology.imports, self._refusals[len(inputs)]
        if target is not None:
            announce_write(lanes.group, target)
        return lanes.post(lane, program, inputs, [error.with_traceback(None)], (0,) * results)

    async def stage(self, order: Stage, file: File) -> Parcel:
        path = f"/proc/self/fd/{file.fileno()}"
        try:
            pipeline, traces = await self.registry.load(path)
        except InvalidRequestError as error:
            raise InvalidRequestError(str(error).replace(path, repr(order.name))) from None
        options = order.batching
        served = pipeline if options is None else Batched(self.owner, pipeline, **dict(options))
        deployment = await self.registry.prepare(served, traces, order.version)
        self.staged = {(order.name, order.version): deployment}
        return answer(deployment.is_stateful)

    def switch(self, name: str, version: int | None) -> None:
        if version is None:
            self.registry.deployments.pop(name, None)
        elif (name, version) in self.staged:
            self.registry.deployments[name] = self.staged.pop((name, version))

    async def share(self, name: str, tensor: Tensor) -> None:
        await tensor
        await self.registry.share(name, Tensor(tensor.layout, alias_of(tensor.handle), self.owner))
        self._claims.pop(name, None)

    def claim(self, name: str, claim: int) -> bool:
        if is_held := name in self.registry.tensors:
            self._claims[name] = claim
        return is_held

    def unshare(self, name: str, claim: int) -> None:
        if self._claims.get(name) == claim:
            del self._claims[name]
            self.registry.tensors.pop(name, None)
