"""Twins of the ops that make one tensor of several."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol.shape_joins import Joining


@twin.register
def _join(request: Joining) -> Any:
    dtype = request.infer()[0].dtype
    return np.concatenate([convert(values(x), dtype) for x in request.pieces()], request.axis())
