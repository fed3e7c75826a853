"""A BERT sentence encoder, such as all-MiniLM-L6-v2, as a function from tensors to a tensor.

Nothing here waits, so it can be called as it is, or through `gpu.pipeline` or `gpu.batched`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from baracuda_actor import Tensor, ops


@dataclass(frozen=True)
class MiniLM:
    """`weights` has the names of a Hugging Face `BertModel`."""

    weights: Mapping[str, Tensor]
    layers: int
    heads: int
    eps: float

    def __call__(self, ids: Tensor, mask: Tensor) -> Tensor:
        """A float32 unit vector for each row of `ids`. `mask` is false on the trailing padding."""
        lengths = ops.sum(mask, dim=1)
        x = self._embed(ids)
        for index in range(self.layers):
            x = self._layer(x, lengths, f"encoder.layer.{index}")
        total = ops.sum(ops.where(mask[..., None], x, 0), dim=1, dtype="float32")
        return ops.normalize(total / lengths[:, None], dim=1)

    def _embed(self, ids: Tensor) -> Tensor:
        words = ops.embedding(ids, self.weights["embeddings.word_embeddings.weight"])
        positions = self.weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        segment = self.weights["embeddings.token_type_embeddings.weight"][0]
        return self._norm(words + (positions + segment), "embeddings.LayerNorm")

    def _layer(self, x: Tensor, lengths: Tensor, name: str) -> Tensor:
        context = self._attend(x, lengths, f"{name}.attention.self")
        x = self._residual(x, context, f"{name}.attention.output")
        hidden = self._linear(x, f"{name}.intermediate.dense", activation="gelu")
        return self._residual(x, hidden, f"{name}.output")

    def _attend(self, x: Tensor, lengths: Tensor, name: str) -> Tensor:
        query, key, value = (
            self._split_heads(self._linear(x, f"{name}.{part}"))
            for part in ("query", "key", "value")
        )
        context = ops.scaled_dot_product_attention(query, key, value, kv_lengths=lengths)
        return ops.reshape(ops.transpose(context, 1, 2), x.shape)

    def _split_heads(self, x: Tensor) -> Tensor:
        batch, tokens, _ = x.shape
        return ops.transpose(ops.reshape(x, (batch, tokens, self.heads, -1)), 1, 2)

    def _residual(self, x: Tensor, branch: Tensor, name: str) -> Tensor:
        return self._norm(x + self._linear(branch, f"{name}.dense"), f"{name}.LayerNorm")

    def _linear(self, x: Tensor, name: str, activation: Literal["gelu"] | None = None) -> Tensor:
        return ops.linear(x, *self._weight_and_bias(name), activation=activation)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return ops.layer_norm(x, x.shape[-1:], *self._weight_and_bias(name), eps=self.eps)

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
