"""Twins of the ops that give each value of an integer tensor a place."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin, within
from baracuda_protocol import Bincount, OneHot
from baracuda_protocol.counting import FillBins


@twin.register(Bincount)
def _copies_and_largest(request: Bincount | OneHot) -> Any:
    largest = values(request.input).astype(np.uint64).max(initial=0).astype(np.int64)
    return *map(values, request.tensors()), largest


@twin.register
def _one_hot(request: OneHot) -> Any:
    if request.is_deferred():
        return _copies_and_largest(request)
    classes = within(request, values(request.input), 0, request.num_classes)
    return classes[..., None] == np.arange(request.num_classes)


@twin.register
def _fill_bins(request: FillBins) -> Any:
    keys = values(request.keys)
    has_bin = (keys >= 0) & (keys < request.bins)
    weights = None if request.weights is None else values(request.weights)[has_bin]
    return np.bincount(keys[has_bin], weights, request.bins)
