"""Twins of the fft family."""

from typing import Any

import numpy as np
import scipy.fft

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol.fft import Transform


@twin.register
def _transform(request: Transform) -> Any:
    if request.input.layout.size == 0:
        return np.zeros(())
    function = getattr(scipy.fft, request.op_name())
    return function(values(request.input), request.points(), request.axis(), request.norm)
