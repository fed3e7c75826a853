"""Twins of the ops that draw random numbers."""

from math import prod
from typing import Any

import numpy as np

from baracuda_actor.cpu import philox
from baracuda_actor.cpu.arrays import convert, values, widened
from baracuda_actor.cpu.elementwise import array_of
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import (
    ApplyTokenPenalty,
    Bernoulli,
    Dropout,
    GumbelSoftmax,
    Rand,
    Randn,
    SampleTokens,
    dtypes,
)
from baracuda_protocol.layout import Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.random import Random

_KEPT_BITS = {"float16": 0xFFFFE000, "bfloat16": 0xFFFF0000}
"""Those of a float32 that a half holds. Rounding to the nearest could give 1."""


def _words(request: Random, *shape: int) -> Array:
    seed, draw = (int(array_of(one)) for one in (request.seed, request.draw))
    return philox.words(seed, draw, prod(shape)).reshape(shape)


def singles(request: Random, shape: Shape) -> Array:
    return np.asarray((_words(request, *shape) >> 8).astype(np.float32) * np.float32(2**-24))


def _doubles(request: Random, count: int) -> Array:
    return np.asarray((_words(request, 2 * count).view("<u8") >> 11) * 2.0**-53)


def _above_zero(words: Array) -> Array:
    """Values in (0, 1] that lie closest together near 0, where a logarithm needs them to."""
    return words.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)


def _parts(request: Rand | Randn) -> tuple[str, int]:
    """The dtype and the count of the result's real numbers."""
    (layout,) = request.infer()
    part = dtypes.real_of(layout.dtype)
    return dtypes.name_of(part), layout.size * layout.dtype.itemsize // part.itemsize


def _assembled(request: Rand | Randn, parts: Array) -> Array:
    (layout,) = request.infer()
    return convert(parts, dtypes.named(_parts(request)[0])).view(layout.dtype).reshape(layout.shape)


@twin.register
def _rand(request: Rand) -> Any:
    name, count = _parts(request)
    if name == "float64":
        return _assembled(request, _doubles(request, count))
    bits = singles(request, (count,)).view(np.uint32) & _KEPT_BITS.get(name, 2**32 - 1)
    return _assembled(request, bits.view(np.float32))


@twin.register
def _randn(request: Randn) -> Any:
    name, count = _parts(request)
    even = count + count % 2
    if name == "float64":
        sizes, turns = _doubles(request, even).reshape(-1, 2).T
        sizes = sizes + 2.0**-53
    else:
        first, second = _words(request, even // 2, 2).T
        sizes, turns = _above_zero(first).astype(np.float64), (second >> 8) * 2.0**-24
    variance = 1 if count == prod(request.size) else 0.5
    pairs = np.sqrt(-2 * variance * np.log(sizes)) * np.exp(2j * np.pi * turns)
    return _assembled(request, pairs.view(np.float64)[:count])


@twin.register
def _bernoulli(request: Bernoulli) -> Any:
    chances = widened(request.input)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise request.data_error(1)
    return singles(request, chances.shape) < chances


@twin.register
def _dropout(request: Dropout) -> Any:
    x = widened(request.input)
    is_kept = singles(request, x.shape) >= np.float32(request.p)
    return x * (is_kept * x.dtype.type(request.scale()))


def _gumbel(request: Random, shape: Shape) -> Array:
    """Each row starts a block of the stream."""
    *rows, length = shape
    words = _words(request, *rows, length + -length % 4)[..., :length]
    chances = np.minimum(_above_zero(words), np.float32(1 - 2**-24)).astype(np.float64)
    return np.asarray(-np.log(-np.log1p(-chances)))


def _setting(value: Operand | complex, like: Array) -> Array:
    """Ready to broadcast along the rows."""
    return convert(array_of(value), like.dtype)[..., None]


def _without_nan(logits: Array) -> Array:
    return np.where(np.isnan(logits), np.inf, logits)


@twin.register
def _gumbel_softmax(request: GumbelSoftmax) -> Any:
    logits = np.moveaxis(np.atleast_1d(widened(request.logits)), request.axis(), -1)
    scores = logits + _gumbel(request, logits.shape)
    if request.hard:
        rows = np.arange(scores.shape[-1]) == _without_nan(scores).argmax(-1, keepdims=True)
    else:
        rows = np.exp((scores - scores.max(-1, keepdims=True)) / _setting(request.tau, logits))
        rows /= rows.sum(-1, keepdims=True)
    return np.moveaxis(rows, -1, request.axis()).reshape(request.logits.shape)


def _floor_of_nucleus(gaps: Array, temperature: Array, top_p: Array) -> Array:
    """The least of each row's logits, as measured from the largest, that `top_p` keeps."""
    falling = -np.sort(-gaps)
    totals = np.exp(falling / temperature).cumsum(-1)
    last = (totals < top_p * totals[..., -1:]).sum(-1, keepdims=True)
    return np.where(top_p < 1, np.take_along_axis(falling, last, -1), -np.inf)


def _check_rows(request: SampleTokens, logits: Array, temperature: Array, top_p: Array) -> None:
    has_logits = np.isfinite(logits.max(-1, keepdims=True))
    has_settings = np.isfinite(temperature) & (temperature >= 0) & (top_p >= 0) & (top_p <= 1)
    for sign, is_good in zip((-1, 1), np.broadcast_arrays(has_settings, has_logits), strict=True):
        if not is_good.all():
            raise request.data_error(sign * (int(is_good.argmin()) + 1))


@twin.register
def _sample_tokens(request: SampleTokens) -> Any:
    logits, tokens = _without_nan(widened(request.logits)), None
    temperature, top_p = _setting(request.temperature, logits), _setting(request.top_p, logits)
    _check_rows(request, logits, temperature, top_p)
    if request.kept() < logits.shape[-1]:
        tokens = np.argsort(-logits, stable=True)[..., : request.kept()]
        logits = np.take_along_axis(logits, tokens, -1)
    gaps = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    if (top_p < 1).any():
        gaps[gaps < _floor_of_nucleus(gaps, temperature, top_p)] = -np.inf
    chosen = (gaps + temperature * _gumbel(request, gaps.shape)).argmax(-1, keepdims=True)
    return (chosen if tokens is None else np.take_along_axis(tokens, chosen, -1))[..., 0]


@twin.register
def _apply_token_penalty(request: ApplyTokenPenalty) -> Any:
    logits = widened(request.logits)
    counts = convert(values(request.counts), logits.dtype)
    repetition, frequency, presence = (
        _setting(one, logits) for one in (request.repetition, request.frequency, request.presence)
    )
    scaled = np.where(logits > 0, logits / repetition, logits * repetition)
    return np.where(counts > 0, scaled - (frequency * counts + presence), logits)
