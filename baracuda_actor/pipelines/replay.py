"""Posts a graph as one command."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from baracuda_actor._lane import Group, Handle
from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.weights import WeightGroup, announce_write
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import OutOfMemoryError
from baracuda_protocol.layout import storage_size

if TYPE_CHECKING:
    from baracuda_actor.dispatcher import Dispatcher


class Replay:
    """Its commands all go to one lane, which is what lets them share an arena."""

    def __init__(self, owner: "Dispatcher", lane: int, name: str, graph: Graph) -> None:
        self._owner = owner
        self._lanes = owner.lanes
        self._lane = lane
        self.run = run = Run(name, graph, partial(_allocate, owner.lanes.group, lane, name))
        places = {one.handle: place for place, one in enumerate(graph.arguments)}
        self._inputs = [(places.get(one, 0), graph.weights.get(one)) for one in run.inputs]
        self._numbers = [places[number.handle] for number in run.numbers]
        self._layouts = graph.result_layouts()
        self._sizes = tuple(map(storage_size, self._layouts))
        weights = (handle for storage, handle in graph.weights.items() if storage not in run.state)
        self._weights = run.weight_group = WeightGroup(weights, lane)
        self._program = owner.lanes.backend.graph_program(run, lane)

    def parts(self) -> list[Run | Node]:
        return [self.run]

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]:
        lanes, weights = self._lanes, self._weights
        inputs = [bound or arguments[place].handle for place, bound in self._inputs]
        numbers = [arguments[place] for place in self._numbers]
        lanes.check_room(self._lane)
        for handle in inputs[: len(self.run.state)]:
            announce_write(lanes.group, handle)
        follows = weights.unsettled()
        handles = lanes.post(self._lane, self._program, inputs, numbers, self._sizes, follows)
        weights.newest = lanes.group.tally(self._lane)[0]
        return list(map(Tensor, self._layouts, handles, itertools.repeat(self._owner)))


def _allocate(group: Group, lane: int, name: str, size: int) -> Handle:
    handle = group.allocate(lane, size)
    if handle is None:
        raise OutOfMemoryError(
            f"{name}: no room for its {size:,} bytes of intermediates, where this service uses "
            f"{group.memory_used:,} and may use {group.memory_limit:,}"
        )
    return handle
