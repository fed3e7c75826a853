"""Twins of the reduce family."""

import math
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Mean, Sum, dtypes
from baracuda_protocol.reduce import Reduction


def _total(request: Reduction) -> Any:
    dtype = request.infer()[0].dtype
    # Across rows NumPy adds one by one, which loses more than the GPU's tree does.
    exact = np.promote_types(dtypes.widened(dtype), "int64" if dtypes.is_exact(dtype) else "f8")
    x = widened(request.input, dtype)
    return x.sum(request.reduced_dims(), exact, keepdims=request.keepdim)


twin.register(Sum, _total)


@twin.register
def _mean(request: Mean) -> Any:
    return _total(request) / math.prod(request.input.shape[d] for d in request.reduced_dims())
