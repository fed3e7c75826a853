"""The state of every sequence, on the device, and the two pipelines that move it on.

A sequence has a slot. Its last token, its length and its way of sampling are all kept there, so a
step needs nothing from the host but the slots, and can be queued before the last one has ended.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

import baracuda_actor as ba
from baracuda_actor import Tensor, ops

from .model import Llama

SHORTEST_PREFILL = 32


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token. A seed gives the same draws in any company."""

    temperature: float = 0.7
    top_p: float = 0.9
    seed: int = field(default_factory=lambda: secrets.randbits(63))

    def __post_init__(self) -> None:
        # On the device, a bad one would fail the whole batch.
        if not (0 <= self.temperature <= 100 and 0 <= self.top_p <= 1 and 0 <= self.seed < 2**63):
            raise ValueError(
                f"{self} needs a temperature from 0 to 100, top_p from 0 to 1, and a 63-bit seed"
            )


def bucket(size: int, limit: int) -> int:
    """Sizes are rounded up to powers of two, since each one needs a graph of its own."""
    return min(1 << (size - 1).bit_length(), limit)


class Decoder:
    def __init__(self, gpu: ba.Service, model: Llama, slots: int, context: int) -> None:
        self.gpu, self.model, self.slots, self.context = gpu, model, slots, context
        self.cache = gpu.empty(model.cache_shape(slots, context), dtype=model.norm.dtype)
        self.cursors = gpu.zeros(slots, 2, dtype="int64")  # The next token, and its position.
        self.settings = gpu.zeros(slots, 2)  # The temperature and top_p.
        self.seeds = gpu.zeros(slots, dtype="int64")
        self.prefill_pipeline = gpu.pipeline(self._prefill)
        self.step_pipeline = gpu.pipeline(self._step)

    async def prefill(self, slot: int, prompt: Sequence[int], sampling: Sampling) -> int:
        """Starts a sequence, and gives its first token."""
        padded = np.zeros((1, bucket(max(len(prompt), SHORTEST_PREFILL), self.context)), np.int64)
        padded[0, : len(prompt)] = prompt
        tokens = await self.gpu.upload(padded)
        settings = float(sampling.temperature), float(sampling.top_p)
        return await self.prefill_pipeline(
            slot, tokens, len(prompt), settings, sampling.seed
        ).item()

    def step(self, slots: Sequence[int]) -> Tensor:
        """Queues one more token for each of these sequences."""
        # Padding repeats a sequence. It goes first, since of two writes to a slot the last stays.
        padding = [slots[0]] * (bucket(len(slots), self.slots) - len(slots))
        return self.step_pipeline([*padding, *slots])[len(padding) :]

    def _prefill(
        self, slot: Tensor, tokens: Tensor, length: Tensor, settings: list[Tensor], seed: Tensor
    ) -> Tensor:
        self.settings[slot], self.seeds[slot] = ops.stack(settings), seed
        hidden = self.model.prefill(
            tokens, self.cache, slot[None], self.gpu.arange(tokens.shape[1])
        )
        return self._sample(hidden[:, length - 1], slot[None], length[None])

    def _step(self, batch: list[Tensor]) -> Tensor:
        slots = ops.stack(batch)
        cursors = self.cursors[slots]
        tokens, lengths = cursors[:, :1], cursors[:, 1]
        hidden = self.model.decode(tokens, self.cache, slots, lengths)
        return self._sample(hidden[:, 0], slots, lengths + 1)

    def _sample(self, hidden: Tensor, slots: Tensor, lengths: Tensor) -> Tensor:
        """Each row draws by its own seed and length, so its neighbours make no difference."""
        rows = zip(
            self.model.logits(hidden), self.settings[slots], self.seeds[slots], lengths, strict=True
        )
        tokens = ops.stack(
            [
                ops.sample_tokens(logits, temperature, top_p=top_p, seed=seed, draw=length)
                for logits, (temperature, top_p), seed, length in rows
            ]
        )
        self.cursors[slots] = ops.stack([tokens, lengths], 1)
        return tokens
