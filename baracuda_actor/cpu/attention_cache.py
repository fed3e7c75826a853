"""Twins of the ops of a key-value cache."""

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import DecodeAttention, KvCacheAppend
from baracuda_protocol.attention_cache import Cached
from baracuda_protocol.operand import Operand


def _counts(request: Cached, tensor: Operand, most: int) -> Array:
    counts = values(tensor).astype(np.int64)
    for count in counts[(counts < 0) | (counts > most)][:1]:
        raise request.count_error(int(count))
    return counts


def _places(request: Cached, sequences: Array, tokens: Array) -> tuple[Array, slice, Array]:
    """The subscript that takes these tokens from a cache, with the heads after them."""
    if request.page_table is None:
        return sequences, slice(None), tokens
    count, _, page_size, _ = request.key_cache.shape
    pages = values(request.page_table)[sequences, tokens // page_size]
    for page in pages[(pages < 0) | (pages >= count)][:1]:
        raise request.page_error(int(page))
    return pages, slice(None), tokens % page_size


@twin.register
def _decode(request: DecodeAttention) -> Array:
    query, lengths = widened(request.query), _counts(request, request.lengths, request.capacity())
    groups = (request.key_cache.shape[1], query.shape[1] // request.key_cache.shape[1])
    output = np.zeros((len(query), *groups, request.value_cache.shape[-1]), query.dtype)
    for length in np.unique(lengths[lengths > 0]):
        (sequences,) = np.nonzero(lengths == length)
        places = _places(request, sequences[:, None], np.arange(length))
        key, value = (
            values(cache)[places].swapaxes(1, 2).astype(query.dtype)
            for cache in (request.key_cache, request.value_cache)
        )
        rows = query[sequences].reshape(len(sequences), *groups, query.shape[-1])
        scores = request.score_scale() * (rows @ key.mT)
        peak = scores.max(-1, keepdims=True)
        weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
        total = weights.sum(-1, keepdims=True)
        output[sequences] = weights @ value / np.where(total == 0, 1, total)
    return output.reshape(*query.shape[:-1], -1)


@twin.register
def _append(request: KvCacheAppend) -> tuple[Array, Array]:
    """It writes to the caches themselves, and NumPy then skips storing each onto itself."""
    sequences, _, tokens, _ = request.key.shape
    offsets = _counts(request, request.offsets, request.capacity() - tokens)
    places = _places(request, np.arange(sequences)[:, None], offsets[:, None] + np.arange(tokens))
    keys, cached_values = values(request.key_cache), values(request.value_cache)
    new = [values(tensor).swapaxes(1, 2).copy() for tensor in (request.key, request.value)]
    keys[places], cached_values[places] = new
    return keys, cached_values
