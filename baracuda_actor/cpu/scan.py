"""Twins of the scan family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import dtypes
from baracuda_protocol.scan import Scan


def _running(function: np.ufunc, x: Array, places: Array) -> list[Array]:
    wide = np.promote_types(x.dtype, "int64" if dtypes.is_exact(x.dtype) else "float64")
    return [function.accumulate(x.astype(wide), -1)]


def _running_peaks(function: np.ufunc, x: Array, places: Array) -> list[Array]:
    peaks = function.accumulate(x, -1)
    steps = np.where((x == peaks) | np.isnan(x), np.arange(len(places)), 0)
    return [peaks, places[np.maximum.accumulate(steps, -1)]]


_SCANS: dict[str, Callable[[Array, Array], list[Array]]] = {
    "cumsum": partial(_running, np.add),
    "cumprod": partial(_running, np.multiply),
    "logcumsumexp": partial(_running, np.logaddexp),
    "cummax": partial(_running_peaks, np.maximum),
    "cummin": partial(_running_peaks, np.minimum),
}


@twin.register
def _scan(request: Scan) -> Any:
    x, axis = np.atleast_1d(widened(request.input, request.result_dtype())), request.axis()
    order = slice(None, None, -1 if request.reverse else 1)
    rows, places = np.moveaxis(x, axis, -1)[..., order], np.arange(x.shape[axis])[order]
    scanned = _SCANS[request.op_name()](rows, places)
    results = [np.moveaxis(y[..., order], -1, axis).reshape(request.input.shape) for y in scanned]
    return results if len(results) > 1 else results[0]
