"""Turns a graph back into requests, which is how a saved one is traced again."""

from collections.abc import Sequence
from typing import Any

from baracuda_actor.host import Host
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.traced import TracedNumber
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Full
from baracuda_protocol.operand import Number, Operand


def resubmit(owner: Host, graph: Graph, arguments: Sequence[Any]) -> list[Tensor]:
    """The graph's outputs, inside a trace, for arguments that are laid out as its own are.

    Their offsets may differ. An enclosing pipeline may also pass Python's numbers.
    """
    storages = _Storages(owner, graph)
    for own, given in zip(graph.arguments, arguments, strict=True):
        is_tensor = isinstance(given, Operand)
        storages.add(own, given if is_tensor else owner.submit(Full((), given, dtype=own.dtype)))
    for node in graph.nodes:
        made = owner.submit(node.request.over(map(storages.tensor_of, node.request.tensors())))
        results = () if node.request.in_place else made if isinstance(made, tuple) else (made,)
        for own, result in zip(node.results, results, strict=True):
            storages.add(own, result)
    return list(map(storages.tensor_of, graph.outputs))


class _Storages:
    """The tensor that stands for each storage of a graph, and how far its offsets move."""

    def __init__(self, owner: Host, graph: Graph) -> None:
        self._owner = owner
        self._weights = graph.weights
        self._places: dict[int, tuple[Operand, int]] = {}

    def add(self, own: Operand, given: Operand) -> None:
        self._places[own.handle] = given, given.layout.offset - own.layout.offset

    def tensor_of(self, operand: Operand) -> Tensor:
        layout = operand.layout
        if operand.handle in self._weights:
            return view_of(Operand(layout, self._weights[operand.handle], self._owner), layout)
        base, shift = self._places[operand.handle]
        view = view_of(base, layout._replace(offset=layout.offset + shift))
        if isinstance(operand, Number):
            return TracedNumber(view.layout, view.handle, view.owner)
        return view
