"""Twins of the reduce family."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import dtypes
from baracuda_protocol.reduce import Reduction


def _variance(x: Array, request: Reduction) -> Any:
    centred = x - x.sum(-1, keepdims=True) / request.count()
    return np.square(abs(centred)).sum(-1) / request.divisor()


def _logsumexp(x: Array, request: Reduction) -> Any:
    origin = np.nan_to_num(x.max(-1, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    return np.log(np.exp(x - origin).sum(-1)) + origin[..., 0]


_FOLDS: dict[str, Callable[[Array, Any], Any]] = {
    "sum": lambda x, _: x.sum(-1),
    "prod": lambda x, _: x.prod(-1),
    "mean": lambda x, request: x.sum(-1) / request.divisor(),
    "amax": lambda x, _: x.max(-1),
    "amin": lambda x, _: x.min(-1),
    "argmax": lambda x, _: x.argmax(-1),
    "argmin": lambda x, _: x.argmin(-1),
    "var": _variance,
    "std": lambda x, request: np.sqrt(_variance(x, request)),
    "logsumexp": _logsumexp,
    "vector_norm": lambda x, request: np.linalg.norm(x, request.ord, -1),
    "all": lambda x, _: x.all(-1),
    "any": lambda x, _: x.any(-1),
    "count_nonzero": lambda x, _: np.count_nonzero(x, -1),
    "reduce_to": lambda x, request: getattr(x, request.op)(-1),
}


@twin.register
def _reduction(request: Reduction) -> Any:
    """The reduced dimensions become one. Wider values lose no more than the GPU's tree does."""
    x, dims = widened(request.operand, request.read_dtype()), request.reduced_dims()
    shape, wide = request.result_shape(), "int64" if dtypes.is_exact(x.dtype) else "float64"
    rows = np.moveaxis(x, dims, range(-len(dims), 0)).reshape(math.prod(shape), request.count())
    rows = rows.astype(np.promote_types(x.dtype, wide), copy=False)
    return _FOLDS[request.op_name()](rows, request).reshape(shape)
