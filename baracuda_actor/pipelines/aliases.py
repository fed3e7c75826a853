"""Refuses arguments that share memory in a way that a graph does not know of."""

from collections.abc import Sequence
from typing import Any

from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.writes import check_writable
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Number, Operand


class Aliases:
    """A graph takes its storages to be distinct, which matters once it writes to one of them."""

    def __init__(self, graph: Graph) -> None:
        state = set(graph.state())
        self.matter = bool(state)
        tensors = [(i, x) for i, x in enumerate(graph.arguments) if not isinstance(x, Number)]
        self._arguments = [(i, x.handle in state) for i, x in tensors if x.layout.size]
        self._weights = {one.storage: key in state for key, one in graph.weights.items()}

    def check(self, arguments: Sequence[Any]) -> None:
        seen: dict[int, list[tuple[Operand, bool]]] = {}
        for place, is_written in self._arguments:
            tensor = arguments[place]
            if is_written:
                check_writable(tensor)
            storage = tensor.handle.storage
            others = seen.setdefault(storage, [])
            clashes = any((is_written or was) and _overlap(tensor, other) for other, was in others)
            if clashes or (storage in self._weights and (is_written or self._weights[storage])):
                raise InvalidRequestError(
                    "an argument shares memory with another argument, or with a tensor that the "
                    "pipeline is bound to, and one of the two is written in place; pass the whole "
                    "tensor once and take views inside the pipeline, or pass a clone"
                )
            others.append((tensor, is_written))


def _overlap(first: Operand, second: Operand) -> bool:
    one, other = first.layout.bits_reached(), second.layout.bits_reached()
    shift = 8 * (second.handle.offset - first.handle.offset)
    return bool(one.start < other.stop + shift and other.start + shift < one.stop)
