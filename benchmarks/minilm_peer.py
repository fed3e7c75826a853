"""The network of `examples/minilm.py` in plain PyTorch, with none of transformers' overhead."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

BUCKETS = (32, 64, 128)
"""Padding to these keeps cuDNN from building its attention anew for every length."""


class Encoder:
    def __init__(self, weights: Mapping[str, Tensor], layers: int, heads: int, eps: float) -> None:
        self.weights, self.layers, self.heads, self.eps = weights, layers, heads, eps

    def __call__(self, ids: Tensor, mask: Tensor) -> Tensor:
        words, places, kinds = (
            self.weights[f"embeddings.{table}_embeddings.weight"]
            for table in ("word", "position", "token_type")
        )
        x = F.embedding(ids, words) + (places[: ids.shape[1]] + kinds[0])
        x = self._norm(x, "embeddings.LayerNorm")
        for index in range(self.layers):
            x = self._layer(x, mask[:, None, None], f"encoder.layer.{index}")
        total = torch.where(mask[..., None], x, 0).sum(1, dtype=torch.float32)
        return F.normalize(total / mask.sum(1, keepdim=True))

    def _layer(self, x: Tensor, mask: Tensor, name: str) -> Tensor:
        parts = [self._linear(x, f"{name}.attention.self.{p}") for p in ("query", "key", "value")]
        heads = [part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts]
        context = F.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2)
        x = self._residual(x, context, f"{name}.attention.output")
        hidden = F.gelu(self._linear(x, f"{name}.intermediate.dense"))
        return self._residual(x, hidden, f"{name}.output")

    def _residual(self, x: Tensor, branch: Tensor, name: str) -> Tensor:
        return self._norm(x + self._linear(branch, f"{name}.dense"), f"{name}.LayerNorm")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return F.layer_norm(x, x.shape[-1:], weight, bias, self.eps)

    @torch.inference_mode()
    def embed(self, items: Sequence[Any]) -> Any:
        """From pairs of host arrays, which it pads to one length, to a host array."""
        lengths = np.array([len(ids) for ids, _ in items])
        mask = np.arange(min(n for n in BUCKETS if n >= lengths.max())) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate([ids for ids, _ in items])
        return self(torch.from_numpy(ids).cuda(), torch.from_numpy(mask).cuda()).cpu().numpy()


@torch.no_grad()
def graphed(function: Callable[..., Tensor], *inputs: Tensor) -> tuple[Callable[[], None], Tensor]:
    """A replay that does not even copy its inputs or its result, and that result."""
    function(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        result = function(*inputs)
    graph.replay()
    torch.cuda.synchronize()
    return graph.replay, result


class Batcher:
    """What people write by hand: one task runs, in a thread, whatever has gathered meanwhile."""

    def __init__(self, encoder: Encoder, size: int) -> None:
        self._queue = asyncio.Queue[tuple[Any, asyncio.Future[Any]]]()
        self._task = asyncio.create_task(self._serve(encoder, size))

    async def __call__(self, *item: Any) -> Any:
        self._queue.put_nowait((item, answer := asyncio.Future[Any]()))
        return await answer

    async def _serve(self, encoder: Encoder, size: int) -> None:
        while True:
            batch = [await self._queue.get()]
            batch += [self._queue.get_nowait() for _ in range(min(self._queue.qsize(), size - 1))]
            vectors = await asyncio.to_thread(encoder.embed, [item for item, _ in batch])
            for (_, answer), vector in zip(batch, vectors, strict=True):
                answer.set_result(vector)
