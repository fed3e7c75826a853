"""Posts a graph as one command."""

import itertools
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from baracuda_actor._lane import Group, Handle, Program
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
        self.run = run = Run(name, graph, is_replayed=True)
        # Linking again after a restart then needs no second arena.
        run.allocate = lru_cache(1)(partial(_allocate, owner.lanes.group, lane, name))
        places = {one.handle: place for place, one in enumerate(graph.arguments)}
        self._inputs = [(places.get(one, 0), graph.weights.get(one)) for one in run.inputs]
        self._numbers = [places[number.handle] for number in run.numbers]
        self._layouts = graph.result_layouts()
        self._sizes = tuple(map(storage_size, self._layouts))
        weights = (handle for storage, handle in graph.weights.items() if storage not in run.state)
        self._weights = run.weight_group = WeightGroup(weights, lane)
        self._program = owner.lanes.backend.graph_program(run, lane)

    async def prepare(self) -> None:
        """Does all that the first call would, but for running the graph."""
        lanes, lane, weights = self._lanes, self._lane, tuple(self.run.graph.weights.values())
        preparer = Program(self.run, _prepare, blocks=True)
        await lanes.wait_for_room(lane)
        values = [self._program, lanes.supervisor.generations[lane]]
        await lanes.run(lane, preparer, [], values, follows=weights)

    def parts(self) -> list[Run | Node]:
        return [self.run]

    def __call__(self, arguments: Sequence[Any]) -> list[Tensor]:
        lanes, weights = self._lanes, self._weights
        inputs = [bound or arguments[place].handle for place, bound in self._inputs]
        numbers = [arguments[place] for place in self._numbers]
        for handle in inputs[: len(self.run.state)]:
            announce_write(lanes.group, handle)
        follows = weights.unsettled()
        handles = lanes.post(self._lane, self._program, inputs, numbers, self._sizes, follows)
        weights.newest = lanes.group.tally(self._lane)[0]
        return list(map(Tensor, self._layouts, handles, itertools.repeat(self._owner)))


def _prepare(pointers: tuple[int, ...], values: list[Any]) -> None:
    program, generation = values
    program.prepare(generation)


def _allocate(group: Group, lane: int, name: str, size: int) -> Handle:
    handle = group.allocate(lane, size)
    if handle is None:
        raise OutOfMemoryError(
            f"{name}: no room for its {size:,} bytes of intermediates, where this service uses "
            f"{group.memory_used:,} and may use {group.memory_limit:,}"
        )
    return handle
