"""Twins of the ops that make or copy a tensor."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Arange, Empty, Eye, Full, Linspace, Ones, Zeros
from baracuda_protocol.shape import Copying

twin.register(Empty, lambda request: 0)
twin.register(Zeros, lambda request: 0)
twin.register(Ones, lambda request: 1)
twin.register(Full, lambda request: request.fill_value)
twin.register(Eye, lambda request: np.eye(request.n, request.m, dtype=bool))
twin.register(Linspace, lambda request: np.linspace(request.start, request.end, request.steps))


@twin.register
def _arange(request: Arange) -> Any:
    return request.start + request.step * np.arange(request.infer()[0].size)


@twin.register
def _copy(request: Copying) -> Any:
    return values(request.input).reshape(request.infer()[0].shape)
