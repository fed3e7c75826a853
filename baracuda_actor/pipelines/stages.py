"""Cuts a graph around users' Python functions, which keep their own lanes and commands."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from baracuda_actor.functions import Apply
from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.passes.prune import drop_dead
from baracuda_actor.pipelines.replay import Replay
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.tensor import Tensor
from baracuda_protocol.operand import Operand

if TYPE_CHECKING:
    from baracuda_actor.dispatcher import Dispatcher


def has_functions(graph: Graph) -> bool:
    return any(isinstance(node.request, Apply) for node in graph.nodes)


class Stages:
    """Is called as a `Replay` is. What one stage leaves for a later one is an ordinary tensor."""

    def __init__(self, owner: "Dispatcher", lane: int, name: str, graph: Graph) -> None:
        self._owner = owner
        self._graph = graph
        self.stages = [
            one if isinstance(one, Node) else Replay(owner, lane, name, one) for one in _cut(graph)
        ]
        self._commands = Counter(
            lane if isinstance(one, Replay) else _function_of(one).route.home_first
            for one in self.stages
        )

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]:
        for lane, count in self._commands.items():
            self._owner.lanes.check_room(lane, count)
        values = {x.handle: v for x, v in zip(self._graph.arguments, arguments, strict=True)}
        for stage in self.stages:
            if isinstance(stage, Replay):
                graph = stage.run.graph
                made, results = graph.outputs, stage([values[x.handle] for x in graph.arguments])
            else:
                made, results = stage.results, self._apply(stage, values)
            if stage is not self.stages[-1]:
                values.update(zip((x.handle for x in made), results, strict=True))
        return results

    def _apply(self, node: Node, values: dict[int, Any]) -> list[Tensor]:
        def real(operand: Operand) -> Tensor:
            weight = self._graph.weights.get(operand.handle)
            base = Operand(operand.layout, weight, self._owner) if weight else None
            return view_of(base or values[operand.handle], operand.layout)

        call = _function_of(node)
        tensors = map(real, call.tensors())
        results = self._owner.submit(type(call)(call.arguments.map(lambda _: next(tensors)), call.results))
        return list(results) if isinstance(results, tuple) else [results]


def _function_of(node: Node) -> Apply:
    assert isinstance(node.request, Apply)
    return node.request


def _cut(graph: Graph) -> Iterator[Graph | Node]:
    """The last stage is always a graph, which gives the results."""
    nodes = drop_dead(graph).nodes
    wholes = {one.handle: one for one in graph.arguments}
    wholes |= {result.handle: result for node in nodes for result in node.results}
    last_read = {one.handle: index for index, node in enumerate(nodes) for one in node.reads()}
    last_read |= {output.handle: len(nodes) for output in graph.outputs}

    def part(start: int, end: int) -> Graph:
        own = nodes[start:end]
        made = {result.handle: result for node in own for result in node.results}
        kept = tuple(one for key, one in made.items() if last_read.get(key, 0) >= end)
        outputs = graph.outputs if end == len(nodes) else kept
        used = [*(one for node in own for one in node.reads()), *outputs]
        needed = [key for key in dict.fromkeys(one.handle for one in used) if key not in made]
        weights = {key: graph.weights[key] for key in needed if key in graph.weights}
        return Graph(tuple(wholes[key] for key in needed if key in wholes), weights, own, outputs)

    cuts = [index for index, node in enumerate(nodes) if isinstance(node.request, Apply)]
    for before, end in itertools.pairwise([-1, *cuts, len(nodes)]):
        if before + 1 < end or end == len(nodes):
            yield part(before + 1, end)
        if end < len(nodes):
            yield nodes[end]
