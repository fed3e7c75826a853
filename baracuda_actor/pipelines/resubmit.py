"""Turns a graph back into requests, which is how a saved one is traced and checked again."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.traced import TracedNumber
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.tensor import Tensor
from baracuda_protocol.operand import Number, Operand

if TYPE_CHECKING:
    from baracuda_actor.dispatcher import Dispatcher


def resubmit(owner: "Dispatcher", graph: Graph, arguments: Sequence[Any]) -> list[Tensor]:
    """The graph's outputs, inside a trace, for arguments that are laid out as its own are."""
    bases = {one.handle: given for one, given in zip(graph.arguments, arguments, strict=True)}
    shifts = {key: one.layout.offset for key, one in bases.items()}
    for one in graph.arguments:
        shifts[one.handle] -= one.layout.offset

    def tensor_of(operand: Operand) -> Tensor:
        weight = graph.weights.get(operand.handle)
        base = Operand(operand.layout, weight, owner) if weight else bases[operand.handle]
        if isinstance(operand, Number):
            return TracedNumber(base.layout, base.handle, base.owner)
        offset = operand.layout.offset + shifts.get(operand.handle, 0)
        return view_of(base, operand.layout._replace(offset=offset))

    for node in graph.nodes:
        made = owner.submit(node.request.over(map(tensor_of, node.request.tensors())))
        results = made if isinstance(made, tuple) else (made,)
        bases.update(zip((one.handle for one in node.results), results, strict=False))
    return [tensor_of(output) for output in graph.outputs]
