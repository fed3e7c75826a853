"""The Llama network, as functions from tensors to tensors.

Nothing here waits or names a kernel. In a pipeline, the library's passes fuse it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from baracuda_actor import Tensor, ops

Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Takes a layer's cache, and its new queries, keys and values."""


class Config(NamedTuple):
    heads: int
    kv_heads: int
    head_size: int
    eps: float
    context: int
    """The most tokens that it was trained on."""
    pairing: Literal["half", "adjacent"] = "half"


class Layer(NamedTuple):
    """Projections of one input are stacked, in as few matrices as their formats allow."""

    attention_norm: Tensor
    query_key_value: Sequence[Tensor]
    attention_out: Tensor
    mlp_norm: Tensor
    gate_up: Sequence[Tensor]
    down: Tensor


def project(x: Tensor, *matrices: Tensor) -> Tensor:
    """The products with these matrices, side by side. Quantised ones are vectors of packed rows."""
    parts = [ops.gguf_linear(x, w) if w.ndim == 1 else ops.linear(x, w) for w in matrices]
    return ops.cat(parts, -1) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class Llama:
    """Tokens are `(sequences, length)`. `slots` says where in the cache each sequence is kept."""

    config: Config
    embedding: Tensor
    frequencies: Tensor
    """The angle by which each pair of a head's features turns, for each position."""
    layers: Sequence[Layer]
    norm: Tensor
    output: Tensor

    def cache_shape(self, slots: int, context: int) -> tuple[int, ...]:
        """Each layer has keys and values."""
        return len(self.layers), 2, slots, self.config.kv_heads, context, self.config.head_size

    def prefill(self, tokens: Tensor, cache: Tensor, slots: Tensor, positions: Tensor) -> Tensor:
        """The hidden state after each token of new sequences. Padding at the end does no harm."""
        attend = partial(attend_to_prompt, slots * 0, slots[:, None])
        return self._hidden(tokens, positions, cache, attend)

    def decode(self, tokens: Tensor, cache: Tensor, slots: Tensor, lengths: Tensor) -> Tensor:
        """The hidden state after one more token, of sequences that had these lengths."""
        attend = partial(attend_to_cache, lengths, slots[:, None])
        return self._hidden(tokens, lengths[:, None], cache, attend)

    def logits(self, hidden: Tensor) -> Tensor:
        return project(self._norm(hidden, self.norm), self.output)

    def _hidden(self, tokens: Tensor, positions: Tensor, cache: Tensor, attend: Attend) -> Tensor:
        angles = positions[..., None] * self.frequencies
        rope = partial(
            ops.rope, cos=ops.cos(angles), sin=ops.sin(angles), pairing=self.config.pairing
        )
        x = ops.cast(ops.embedding(tokens, self.embedding), cache.dtype)
        for index, layer in enumerate(self.layers):
            context = attend(cache[index], *self._query_key_value(x, layer, rope))
            x = x + project(self._join_heads(context), layer.attention_out)
            both = project(self._norm(x, layer.mlp_norm), *layer.gate_up)
            gate, up = ops.split(both, both.shape[-1] // 2, -1)
            x = x + project(ops.swiglu(up, gate), layer.down)
        return x

    def _query_key_value(
        self, x: Tensor, layer: Layer, rope: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        heads, kv_heads = self.config.heads, self.config.kv_heads
        qkv = self._split_heads(
            project(self._norm(x, layer.attention_norm), *layer.query_key_value)
        )
        qk = rope(qkv[:, :-kv_heads])
        return qk[:, :heads], qk[:, heads:], qkv[:, -kv_heads:]

    def _split_heads(self, x: Tensor) -> Tensor:
        return ops.transpose(ops.reshape(x, (*x.shape[:2], -1, self.config.head_size)), 1, 2)

    def _join_heads(self, x: Tensor) -> Tensor:
        return ops.reshape(ops.transpose(x, 1, 2), (len(x), x.shape[2], -1))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return ops.rms_norm(x, weight.shape, weight, self.config.eps)


def attend_to_prompt(
    zeros: Tensor, pages: Tensor, cache: Tensor, query: Tensor, key: Tensor, value: Tensor
) -> Tensor:
    ops.kv_cache_append(cache[0], cache[1], key, value, zeros, page_table=pages)
    return ops.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def attend_to_cache(
    lengths: Tensor, pages: Tensor, cache: Tensor, query: Tensor, key: Tensor, value: Tensor
) -> Tensor:
    ops.kv_cache_append(cache[0], cache[1], key, value, lengths, page_table=pages)
    return ops.decode_attention(query, cache[0], cache[1], lengths + 1, page_table=pages)
