"""The twin of `dynamic_quantize`."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import DynamicQuantize


@twin.register
def _dynamic_quantize(request: DynamicQuantize) -> Any:
    x = widened(request.input)
    scales = abs(x).max(-1, keepdims=True).astype(np.float32) / 127
    is_usable = np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny)
    return np.where(is_usable, np.rint(x * (1 / scales)), 0), scales
