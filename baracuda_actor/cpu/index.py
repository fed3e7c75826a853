"""Twins of the index family."""

from typing import Any

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Embedding


@twin.register
def _embedding(request: Embedding) -> Any:
    indices, table = values(request.input), values(request.weight)
    outside = indices[(indices < 0) | (indices >= len(table))]
    if outside.size:
        raise request.data_error(int(outside[0]))
    return table[indices]
