"""Cuts a graph around users' Python functions, which keep their own lanes and commands."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from baracuda_actor.functions import Apply
from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.passes.numbering import new_storages
from baracuda_actor.pipelines.passes.prune import drop_dead
from baracuda_actor.pipelines.replay import Replay
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.tracer import foreign, view_of
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Zeros
from baracuda_protocol.in_place import Assign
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
        self._stages = [
            one if isinstance(one, Node) else Replay(owner, lane, name, one) for one in _cut(graph)
        ]
        self._commands = Counter(
            lane if isinstance(one, Replay) else _function_of(one).route.home_first
            for one in self._stages
        )

    async def prepare(self) -> None:
        for stage in self._stages:
            if isinstance(stage, Replay):
                await stage.prepare()

    def parts(self) -> list[Run | Node]:
        return [one.run if isinstance(one, Replay) else one for one in self._stages]

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]:
        if any(isinstance(x, Operand) and x.owner is not self._owner for x in arguments):
            raise foreign()
        for lane, count in self._commands.items():
            self._owner.lanes.check_room(lane, count)
        values = {x.handle: v for x, v in zip(self._graph.arguments, arguments, strict=True)}
        for stage in self._stages:
            if isinstance(stage, Replay):
                graph = stage.run.graph
                made, results = graph.outputs, stage([values[x.handle] for x in graph.arguments])
            else:
                made, results = stage.results, self._apply(stage, values)
            values.update(zip((x.handle for x in made), results, strict=True))
        return results

    def _apply(self, node: Node, values: dict[int, Any]) -> list[Tensor]:
        def real(operand: Operand) -> Any:
            if not isinstance(values.get(operand.handle, operand), Operand):
                return values[operand.handle]  # The caller's own number.
            weight = self._graph.weights.get(operand.handle)
            base = Operand(operand.layout, weight, self._owner) if weight else None
            return view_of(base or values[operand.handle], operand.layout)

        call = _function_of(node)
        tensors = map(real, call.tensors())
        arguments = call.arguments.map(lambda _: next(tensors))
        results = self._owner.submit(type(call)(arguments, call.results))
        return list(results) if isinstance(results, tuple) else [results]


def _function_of(node: Node) -> Apply:
    assert isinstance(node.request, Apply)
    return node.request


def _cut(graph: Graph) -> Iterator[Graph | Node]:
    """The last stage is always a graph, which gives the results.

    Each graph takes a result of every stage since the graph before it, whether it reads that or
    not. So an error anywhere stops the writes after it, and reaches the caller.
    """
    nodes, storages = drop_dead(graph).nodes, new_storages(graph)
    wholes = {one.handle: one for one in graph.arguments}
    wholes |= {result.handle: result for node in nodes for result in node.results}
    last_read = {one.handle: index for index, node in enumerate(nodes) for one in node.reads()}
    last_read |= {output.handle: len(nodes) for output in graph.outputs}

    def part(own: Sequence[Node], outputs: Sequence[Operand], after: list[Operand]) -> Graph:
        made = {result.handle for node in own for result in node.results}
        used = [*after, *(one for node in own for one in node.reads()), *outputs]
        needed = [key for key in dict.fromkeys(one.handle for one in used) if key not in made]
        weights = {key: graph.weights[key] for key in needed if key in graph.weights}
        arguments = tuple(wholes[key] for key in needed if key in wholes)
        return Graph(arguments, weights, tuple(own), tuple(outputs))

    cuts = [-1, *(index for index, node in enumerate(nodes) if isinstance(node.request, Apply))]
    after: list[Operand] = []
    for before, end in itertools.pairwise(cuts):
        if own := nodes[before + 1 : end]:
            kept = [x for node in own for x in node.results if last_read.get(x.handle, 0) >= end]
            if not kept:
                own += (token := _token(next(storages)),)
                kept += token.results
                wholes[kept[0].handle] = kept[0]
            yield part(own, kept, after)
            after = kept[:1]
        yield nodes[end]
        after.append(nodes[end].results[0])
    yield part((*_reporting(graph), *nodes[cuts[-1] + 1 :]), graph.outputs, after)


def _token(storage: int) -> Node:
    """A result with no elements, for a stage that only writes."""
    request = Zeros(0)
    return Node(request, (Operand(request.infer()[0], storage),))


def _reporting(graph: Graph) -> list[Node]:
    """With no results, the last stage reports through the tensor that the graph writes first.

    So it starts by assigning that tensor to itself, which costs nothing.
    """
    first = [] if graph.outputs else graph.state()[:1]
    targets = (x for node in graph.nodes for x in node.targets() if x.handle in first)
    return [Node(Assign(x, x), ()) for x in itertools.islice(targets, 1)]
