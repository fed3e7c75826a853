"""What a pipeline is traced into: messages in order, over numbered storages.

An operand's handle is the number of its storage, and its layout has its whole offset. So a view is
no node, and a write in place is an ordinary one.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from baracuda_actor._lane import Handle
from baracuda_actor.pipelines.trees import Structure
from baracuda_protocol import Request
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand


class Node(NamedTuple):
    request: Request
    results: tuple[Operand, ...]
    """Each is the whole of a new storage. A write in place has none."""
    status: Operand | None = None
    """The word that it sets if its data is bad."""
    guard: Operand | None = None
    """It does nothing if any of these words is set."""

    def reads(self) -> list[Operand]:
        return [*self.request.tensors(), *filter(None, (self.status, self.guard))]

    def targets(self) -> list[Operand]:
        """What it writes in place."""
        return self.request.tensors()[: self.request.writes()]

    def renamed(self, names: Mapping[int, int]) -> "Node":
        if not any(one.handle in names for one in (*self.request.tensors(), *self.results)):
            return self
        request = self.request.over(renamed(self.request.tensors(), names))
        return self._replace(request=request, results=renamed(self.results, names))


def renamed(operands: Iterable[Operand], names: Mapping[int, int]) -> tuple[Operand, ...]:
    return tuple(one.over(names.get(one.handle, one.handle)) for one in operands)


class Graph(NamedTuple):
    arguments: tuple[Operand, ...]
    """Each has a storage of its own, which starts at the caller's handle. Some are `Number`s."""
    weights: Mapping[int, Handle]
    """The storages that it is bound to, state among them."""
    nodes: tuple[Node, ...]
    outputs: tuple[Operand, ...]

    def state(self) -> list[int]:
        """The arguments and weights that it writes."""
        outside = {argument.handle for argument in self.arguments} | self.weights.keys()
        targets = (x for node in self.nodes for x in node.targets())
        return list(dict.fromkeys(x.handle for x in targets if x.handle in outside))

    def result_layouts(self) -> list[Layout]:
        """A call's results are always new, and row-major."""
        return [Layout.dense(output.shape, output.dtype) for output in self.outputs]


class Trace(NamedTuple):
    """A graph, and how its arguments and outputs are nested."""

    graph: Graph
    arguments: Structure
    """Of the pair `(args, kwargs)`."""
    outputs: Structure


class Uses:
    """Which nodes read, and which write, each storage."""

    def __init__(self, graph: Graph) -> None:
        self.readers = defaultdict[Any, list[int]](list)
        self._writers = defaultdict[Any, list[int]](list)
        self._outputs = {output.handle for output in graph.outputs}
        for index, node in enumerate(graph.nodes):
            for operand in node.reads():
                self.readers[operand.handle].append(index)
            for target in node.targets():
                self._writers[target.handle].append(index)

    def is_written(self, operand: Operand) -> bool:
        return operand.handle in self._writers

    def is_private(self, result: Operand) -> bool:
        """Whether it need never be stored, if its readers can compute it themselves."""
        return not self.is_written(result) and result.handle not in self._outputs

    def writes_before(self, operand: Operand, index: int) -> int:
        """Two nodes for which this is equal see the same values in the storage."""
        return bisect.bisect_left(self._writers.get(operand.handle, ()), index)

    def can_delay(self, node: Node, index: int, until: int) -> bool:
        """Whether the node at `index` would read the same values just before the one at `until`."""
        return all(
            self.writes_before(one, index) == self.writes_before(one, until) for one in node.reads()
        )
