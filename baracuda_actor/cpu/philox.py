"""Philox4x32-10, of Salmon and others' "Parallel random numbers: as easy as 1, 2, 3"."""

import numpy as np

from baracuda_actor.staging import Array

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW = 2**32 - 1
_BLOCKS_AT_ONCE = 2**14
"""So that the temporaries stay in the cache."""


def blocks(seed: int, draw: int, numbers: Array) -> Array:
    """Four words for each uint64. That is the counter's low half, and `draw` its high half."""
    a, b = numbers & _LOW, numbers >> 32
    c, d = (np.full_like(numbers, half & _LOW) for half in (draw, draw >> 32))
    for turn in range(10):
        low, high = (
            (seed + turn * _KEY_STEPS[0]) & _LOW,
            ((seed >> 32) + turn * _KEY_STEPS[1]) & _LOW,
        )
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ low, second & _LOW, (first >> 32) ^ d ^ high, first & _LOW
    return np.stack([a, b, c, d], axis=-1).astype(np.uint32)


def words(seed: int, draw: int, count: int) -> Array:
    """The first words of a stream."""
    stream = np.empty((-(-count // 4), 4), np.uint32)
    for start in range(0, len(stream), _BLOCKS_AT_ONCE):
        part = stream[start : start + _BLOCKS_AT_ONCE]
        part[...] = blocks(seed, draw, np.arange(start, start + len(part), dtype=np.uint64))
    return stream.ravel()[:count]
