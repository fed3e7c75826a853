"""Twins of the fft family."""

from typing import Any

import numpy as np
import scipy.fft

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol.fft import Shift, Transform


@twin.register
def _transform(request: Transform) -> Any:
    if request.input.layout.size == 0:
        return np.zeros(())
    function = getattr(scipy.fft, f"{'i' * request.inverse}{'r' * request.is_real}fftn")
    return function(values(request.input), request.points(), request.axes(), request.norm)


@twin.register
def _shift(request: Shift) -> Any:
    shifts, array = request.shifts(), values(request.input)
    return np.roll(array, [*shifts.values()], [*shifts]) if shifts else array
