"""The twin of `moe_linear`."""

from typing import Any

import numpy as np

from baracuda_actor.cpu import gguf
from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol import MoeLinear, dtypes


def _product(request: MoeLinear, rows: Array, expert: Array) -> Any:
    if dtypes.packing_of(expert.dtype):
        return gguf.product(rows, expert, request.has_few_tokens())
    wide = dtypes.widened(expert.dtype)
    return rows.astype(wide, copy=False) @ expert.astype(wide, copy=False).T


@twin.register
def _moe_linear(request: MoeLinear) -> Any:
    ids, experts, x = map(values, (request.expert_ids, request.experts, request.input))
    count, outputs, _ = request.experts_shape()
    within(request, ids, 0, count)
    if x.ndim == ids.ndim:
        x = np.broadcast_to(x[..., None, :], (*ids.shape, x.shape[-1]))
    products = np.empty((*ids.shape, outputs), dtypes.widened(x.dtype))
    for expert in np.unique(ids):
        products[ids == expert] = _product(request, x[ids == expert], experts[expert])
    if request.weights is None:
        return products
    return (products * widened(request.weights).astype(products.dtype)[..., None]).sum(-2)
