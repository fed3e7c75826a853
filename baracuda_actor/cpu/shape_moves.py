"""Twins of the ops that copy one tensor's elements to other places."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import DiagEmbed, Flip, Pad, Repeat, Roll, Tril, Triu
from baracuda_protocol.operand import Operand

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}

twin.register(Repeat, lambda request: np.tile(values(request.input), request.repeats))
twin.register(Tril, lambda request: np.tril(values(request.input), request.band()[1]))
twin.register(Triu, lambda request: np.triu(values(request.input), request.band()[0]))


@twin.register
def _flip(request: Flip) -> Any:
    return np.flip(values(request.input), request.dims if request.input.ndim else ())


@twin.register
def _roll(request: Roll) -> Any:
    dims = tuple(range(request.input.ndim)) if request.dims else None
    return np.roll(values(request.input), request.moves(), dims)


@twin.register
def _diag_embed(request: DiagEmbed) -> Any:
    result = np.zeros(request.result_shape(), request.input.dtype)
    steps, offset = np.arange(request.input.shape[-1]), request.offset
    matrices = np.moveaxis(result, request.axes(), (-2, -1))
    matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = values(request.input)
    return result


@twin.register
def _pad(request: Pad) -> Any:
    kept = values(Operand(request.kept(), request.input.handle))
    sides = list(zip(kept.shape, request.margins(), strict=True))
    if request.mode == "constant":
        result = np.full(request.result_shape(), convert(np.asarray(request.value), kept.dtype))
        result[tuple(slice(before, before + size) for size, (before, _) in sides)] = kept
        return result
    for dim, (size, (before, after)) in enumerate(sides):
        added = (max(before, 0), max(after, 0))
        places = np.pad(np.arange(size), added, _NUMPY_MODES[request.mode])
        kept = kept.take(places[max(-before, 0) :][: before + size + after], dim)
    return kept
