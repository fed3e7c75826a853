"""A pipeline's graph on a worker, which passes, captures and replays it as it would its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from baracuda_actor.pipelines.graph import Graph, Node, Trace
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.saved.weights import Span, spans_of
from baracuda_actor.pipelines.saved.writing import encode_trace
from baracuda_actor.pipelines.trees import flatten
from baracuda_actor.remote.operations import encode_op
from baracuda_actor.tensor import Tensor
from baracuda_protocol.fields import as_number
from baracuda_protocol.operand import Number
from baracuda_protocol.wire.messages import DefineGraph

if TYPE_CHECKING:
    from baracuda_actor.remote.link import Link


class RemoteGraph:
    def __init__(self, link: "Link", name: str, stream: int, graph: Graph) -> None:
        self._link = link
        self._run = Run(name, graph, is_replayed=True)
        self._layouts = graph.result_layouts()
        places = {one.handle: place for place, one in enumerate(graph.arguments)}
        self._state = [(places.get(one, 0), graph.weights.get(one)) for one in self._run.state]
        self._numbers = [places[one.handle] for one in self._run.numbers]
        tensors = [one for one in graph.arguments if not isinstance(one, Number)]
        self._tensors = [places[one.handle] for one in tensors]
        self._routine = link.new_routine()
        spans = spans_of([graph])
        flat = Trace(graph, flatten((graph.arguments, {}), []), flatten(graph.outputs, []))
        definition = DefineGraph(
            routine=self._routine.number,
            name=name,
            stream=stream,
            graph=encode_trace(flat, spans, encode_op).model_dump(exclude_defaults=True),
            weights={span.name: self._reach(span) for span in spans.values()},
            offsets=[one.layout.offset for one in tensors],
        )
        link.line.post(definition)

    def _reach(self, span: Span) -> tuple[tuple[int, int], int]:
        return self._link.place_of(span.handle.view(span.origin)), span.end - span.origin

    def parts(self) -> list[Run | Node]:
        return [self._run]

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]:
        handles = [arguments[place].handle for place in self._tensors]
        numbers = [as_number(arguments[place]) for place in self._numbers]
        written: list[Any] = [bound or arguments[place].handle for place, bound in self._state]
        return self._link.call(self._routine, handles, numbers, self._layouts, written)
