"""Turns the blocks of a GGUF file into stored rows, and those into values."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from baracuda_actor.staging import Array
from baracuda_protocol.block_formats import UNIT, Packing

_ZEROS = {"Q4_0": 8, "Q5_0": 16, "Q3_K": 4, "Q6_K": 32}
"""The code that stands for 0."""


class _Parts(NamedTuple):
    """Of some blocks, as bytes, with a row for each block."""

    codes: Array
    scales: Array
    headers: Array


def _spread(data: Array, bits: int, run: int) -> Array:
    """The low `bits` of each `run` bytes, then the next bits of those, and so on."""
    runs = data.reshape(len(data), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = (runs >> shifts) & (2**bits - 1)
    return fields.reshape(len(data), -1)


def _small(blocks: Array, header: int) -> _Parts:
    codes = _spread(blocks[:, -16:], 4, 16)
    if blocks.shape[1] > header + 16:
        codes |= _spread(blocks[:, header:-16], 1, 1) << 4
    return _Parts(codes, blocks[:, :0], blocks[:, :header])


def _q3_k(blocks: Array) -> _Parts:
    codes = _spread(blocks[:, 32:96], 2, 32) | _spread(blocks[:, :32], 1, 32) << 2
    scales = _spread(blocks[:, 96:104], 4, 8) | _spread(blocks[:, 104:108], 2, 4) << 4
    return _Parts(codes, scales - 32, blocks[:, 108:])


def _q4_k_or_q5_k(blocks: Array) -> _Parts:
    codes = _spread(blocks[:, -128:], 4, 32)
    if blocks.shape[1] > 144:
        codes |= _spread(blocks[:, 16:48], 1, 32) << 4
    first = blocks[:, 4:12].reshape(-1, 2, 4)
    second = _spread(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4) | first >> 6 << 4
    scales = np.concatenate([first & 63, second], axis=2).swapaxes(1, 2).reshape(-1, 16)
    return _Parts(codes, scales, blocks[:, :4])


def _q6_k(blocks: Array) -> _Parts:
    codes = _spread(blocks[:, :128], 4, 64) | _spread(blocks[:, 128:192], 2, 32) << 4
    return _Parts(codes, blocks[:, 192:208], blocks[:, 208:])


_READERS: dict[str, Callable[[Array], _Parts]] = {
    "Q4_0": lambda blocks: _small(blocks, 2),
    "Q4_1": lambda blocks: _small(blocks, 4),
    "Q5_0": lambda blocks: _small(blocks, 2),
    "Q5_1": lambda blocks: _small(blocks, 4),
    "Q8_0": lambda blocks: _Parts(blocks[:, 2:], blocks[:, :0], blocks[:, :2]),
    "Q2_K": lambda blocks: _Parts(_spread(blocks[:, 16:80], 2, 32), blocks[:, :16], blocks[:, 80:]),
    "Q3_K": _q3_k,
    "Q4_K": _q4_k_or_q5_k,
    "Q5_K": _q4_k_or_q5_k,
    "Q6_K": _q6_k,
    "Q8_K": lambda blocks: _Parts(blocks[:, 4:260], blocks[:, :0], blocks[:, :4]),
}


def repacked(rows: Array, packing: Packing) -> Array:
    """Takes a matrix of bytes, and gives one."""
    format = packing.format
    codes, *factors = _READERS[format.name](rows.reshape(-1, format.file_bytes))
    if format.fields == (8,):
        planes = list(codes.reshape(-1, 2, UNIT // 2).swapaxes(0, 1))
    else:
        fields = zip(format.fields, accumulate(format.fields, initial=0), strict=False)
        planes = [_gathered(codes >> low, bits) for bits, low in fields]
    stored = np.concatenate([one.reshape(len(rows), -1) for one in (*planes, *factors)], axis=1)
    return np.pad(stored, [(0, 0), (0, packing.row_bytes - stored.shape[1])])


def _gathered(codes: Array, bits: int) -> Array:
    quads = (codes & (2**bits - 1)).view(np.uint32).reshape(-1, 8 // bits)
    words: Array = quads[:, 0].copy()
    for index in range(1, 8 // bits):
        words |= quads[:, index] << index * bits
    return words.view(np.uint8)


def _scattered(plane: Array, bits: int) -> Array:
    """Undoes `_gathered`. It moves four codes at a time, since a model runs it for each token."""
    words = plane.view(np.uint32)
    quads = np.empty((*words.shape, 8 // bits), np.uint32)
    for index in range(8 // bits):
        np.bitwise_and(words >> index * bits, (2**bits - 1) * 0x01010101, out=quads[..., index])
    return quads.reshape(len(plane), -1).view(np.uint8)


def _codes(planes: list[Array], packing: Packing) -> Array:
    format = packing.format
    if format.fields == (8,):
        return np.stack([plane.view("V16") for plane in planes], axis=-1).view(np.int8)
    codes = _scattered(planes[0], format.fields[0])
    if len(planes) > 1:
        codes |= _scattered(planes[1], format.fields[1]) * 2 ** format.fields[0]
    return codes.view(np.int8) - _ZEROS.get(format.name, 0)


def _factors(scales: Array, headers: Array, name: str) -> tuple[Array, Array | None]:
    """What the codes are multiplied by, and what is then taken off, along each row."""
    floats = headers.view(np.float32 if name == "Q8_K" else np.float16).astype(np.float32)
    if name in ("Q4_1", "Q5_1"):
        return floats[:, 0::2], -floats[:, 1::2]
    if not scales.size:
        return floats, None
    if name in ("Q3_K", "Q6_K"):
        return floats.repeat(16, axis=1) * scales.view(np.int8), None
    steps, lows = (
        (scales & 15, scales >> 4) if name == "Q2_K" else (scales[:, ::2], scales[:, 1::2])
    )
    floats = floats.reshape(len(floats), -1, 2).repeat(16 if name == "Q2_K" else 8, axis=1)
    return floats[..., 0] * steps, floats[..., 1] * lows


def decoded(rows: Array, packing: Packing) -> Array:
    """The float32 matrix that a vector of packed rows stands for."""
    stored = rows[:, None].view(np.uint8)
    ends = list(accumulate(packing.format.planes(packing.columns)))
    *planes, scales, headers, _ = np.split(stored, ends, axis=1)
    steps, lows = _factors(scales, headers, packing.format.name)
    weights = _codes(planes, packing).astype(np.float32).reshape(*steps.shape, -1)
    weights *= steps[..., None]
    if lows is not None:
        weights -= lows[..., None]
    return weights.reshape(len(rows), -1)
