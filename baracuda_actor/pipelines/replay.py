"""Posts a graph as one command."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from baracuda_actor._lane import Group, Handle
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.weights import WeightGroup, announce_write
from baracuda_actor.tensor import Tensor
from baracuda_actor.writes import check_writable
from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError, OutOfMemoryError
from baracuda_protocol.layout import storage_size
from baracuda_protocol.operand import Number, Operand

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
    starts, ends = zip(_bits_reached(first), _bits_reached(second), strict=True)
    return bool(max(starts) < min(ends))


def _bits_reached(tensor: Operand) -> list[int]:
    return [8 * tensor.handle.offset + n * dtypes.bits(tensor.dtype) for n in tensor.layout.reach()]
