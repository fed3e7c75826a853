"""What the twins of ops over planes have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from baracuda_actor.staging import Array


def mixing(length: int, places: Array, weights: Array) -> Any:
    """The matrix with a row for each of `places`, which has those columns' `weights`."""
    rows = np.broadcast_to(np.arange(len(places))[:, None], places.shape)
    is_used = places < length
    entries = np.broadcast_to(weights, places.shape)[is_used], (rows[is_used], places[is_used])
    return scipy.sparse.csr_array(entries, (len(places), length), np.float64)


def mixed(x: Array, matrices: Sequence[Any]) -> Array:
    """With each of its last dimensions multiplied by a matrix."""
    for dim, matrix in enumerate(matrices, -len(matrices)):
        x = np.moveaxis(x, dim, 0)
        x = np.moveaxis((matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]), 0, dim)
    return x


def summed_at(places: Array, addends: Array, length: int) -> Array:
    """For each row, `length` sums of the addends that name each place."""
    rows = np.arange(len(addends))[:, None] * length
    return np.bincount((rows + places).ravel(), addends.ravel(), len(addends) * length)
