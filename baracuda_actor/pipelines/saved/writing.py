"""A trace in its saved form."""

from collections.abc import Callable, Mapping

from baracuda_actor.pipelines.graph import Node, Trace
from baracuda_actor.pipelines.saved.nests import encode_nest
from baracuda_actor.pipelines.saved.schema import SavedGraph, SavedNode, SavedTensor
from baracuda_actor.pipelines.saved.weights import Span
from baracuda_actor.pipelines.trees import unflatten
from baracuda_protocol import Request, dtypes
from baracuda_protocol.encoding import Json, WriteOperand, encode_request
from baracuda_protocol.operand import Number, Operand

Encode = Callable[[Request, WriteOperand], dict[str, Json]]


def encode_trace(
    trace: Trace, spans: Mapping[int, Span], encode: Encode = encode_request
) -> SavedGraph:
    graph = trace.graph
    bound = {key: spans[handle.storage] for key, handle in graph.weights.items()}
    origins = {x.handle: x.layout.offset * dtypes.bits(x.dtype) for x in graph.arguments}
    writer = _Writer(origins | {key: 8 * span.origin for key, span in bound.items()})
    args, kwargs = unflatten(trace.arguments, iter(graph.arguments))
    return SavedGraph(
        args=encode_nest(args, writer.json),
        kwargs={name: encode_nest(value, writer.json) for name, value in kwargs.items()},
        weights={span.name: key for key, span in bound.items()},
        nodes=[writer.node(node, encode) for node in graph.nodes],
        outputs=encode_nest(unflatten(trace.outputs, iter(graph.outputs)), writer.json),
    )


class _Writer:
    """`origins` has the bit of a storage from which its saved offsets count, if not its first."""

    def __init__(self, origins: Mapping[int, int]) -> None:
        self._origins = origins

    def node(self, node: Node, encode: Encode) -> SavedNode:
        results = list(map(self._tensor, node.results))
        return SavedNode(**encode(node.request, self.json), results=results)

    def json(self, operand: Operand) -> Json:
        return self._tensor(operand).model_dump(exclude_defaults=True)

    def _tensor(self, operand: Operand) -> SavedTensor:
        origin = self._origins.get(operand.handle, 0) // dtypes.bits(operand.dtype)
        return SavedTensor(
            storage=operand.handle,
            dtype=dtypes.name_of(operand.dtype),
            shape=list(operand.shape),
            strides=list(operand.strides),
            offset=operand.layout.offset - origin if operand.layout.size else 0,
            number=isinstance(operand, Number),
        )
