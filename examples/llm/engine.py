"""Batches concurrent conversations step by step. Each joins, ends and is cancelled on its own."""

import asyncio
import contextlib
import contextvars
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from baracuda_actor import Settings, Tensor

from .decoder import Decoder, Sampling

SETTINGS = Settings(poll_time=0.01, replay_poll_time=0.01)
"""For the service. Waking a thread that slept through a step can take a tenth of the next one."""


class ContextFullError(ValueError):
    """One conversation has more tokens than its slot holds."""


@dataclass(eq=False)
class Reply:
    slot: int
    steps_left: int
    """To be queued. At 0 it has left the batch."""
    tokens: asyncio.Queue[int | Exception] = field(default_factory=asyncio.Queue)


class Engine:
    """Any number of tasks may call it. Those that find no free slot wait for one."""

    def __init__(self, decoder: Decoder, stop_tokens: Collection[int] = ()) -> None:
        self.decoder = decoder
        self.stop_tokens = stop_tokens
        self._room = asyncio.Semaphore(decoder.slots)
        self._free = list(range(decoder.slots))
        self._replies: list[Reply] = []
        self._stepping: asyncio.Task[None] | None = None

    async def generate(
        self, prompt: Sequence[int], sampling: Sampling | None = None, max_tokens: int | None = None
    ) -> AsyncGenerator[int, None]:
        """The tokens after a prompt, up to a stop token. Closing the iterator frees its slot."""
        context = self.decoder.context
        if not prompt or (max_tokens is not None and max_tokens < 1):
            raise ValueError("the prompt and max_tokens must each have at least one token")
        if len(prompt) >= context:
            raise ContextFullError(f"a prompt of {len(prompt)} tokens fills a context of {context}")
        count = min(context - len(prompt), max_tokens or context)
        async with self._slot() as slot:
            reply = Reply(slot, steps_left=count - 1)
            self._deliver(reply, await self.decoder.prefill(slot, prompt, sampling or Sampling()))
            with self._in_batch(reply):
                for _ in range(count):
                    token = await reply.tokens.get()
                    if isinstance(token, Exception):
                        raise token
                    if token in self.stop_tokens:
                        return
                    yield token
        if count != max_tokens:
            raise ContextFullError(f"the conversation has filled its context of {context} tokens")

    @contextlib.asynccontextmanager
    async def _slot(self) -> AsyncIterator[int]:
        """A step may still be queued for its last owner. The service runs that one first."""
        async with self._room:
            slot = self._free.pop()
            try:
                yield slot
            finally:
                self._free.append(slot)

    @contextlib.contextmanager
    def _in_batch(self, reply: Reply) -> Iterator[None]:
        self._replies.append(reply)
        if self._stepping is None or self._stepping.done():
            # It serves everyone, so it must not inherit this caller's deadline.
            self._stepping = asyncio.create_task(self._step_all(), context=contextvars.Context())
        try:
            yield
        finally:
            self._replies.remove(reply)

    async def _step_all(self) -> None:
        """Queues each step before it waits for the last, so that the GPU never waits for Python."""
        queued: deque[tuple[list[Reply], Tensor]] = deque()
        while (batch := [reply for reply in self._replies if reply.steps_left]) or queued:
            if batch:
                with self._failing(batch):
                    queued.append((batch, self._step(batch)))
            if len(queued) > (1 if batch else 0):
                await self._collect(*queued.popleft())

    def _step(self, batch: list[Reply]) -> Tensor:
        for reply in batch:
            reply.steps_left -= 1
        return self.decoder.step([reply.slot for reply in batch])

    async def _collect(self, batch: list[Reply], tokens: Tensor) -> None:
        with self._failing(batch):
            for reply, token in zip(batch, (await tokens.numpy()).tolist(), strict=True):
                self._deliver(reply, token)

    @contextlib.contextmanager
    def _failing(self, batch: list[Reply]) -> Iterator[None]:
        """The error of a step goes to those who were in it."""
        try:
            yield
        except Exception as error:
            for reply in batch:
                self._deliver(reply, error)

    def _deliver(self, reply: Reply, token: int | Exception) -> None:
        reply.tokens.put_nowait(token)
        if isinstance(token, Exception) or token in self.stop_tokens:
            reply.steps_left = 0
