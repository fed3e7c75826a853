"""Gives each reader of a widening cast its own, since a value that is shared is never fused."""

from collections import defaultdict

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_actor.pipelines.passes.fusion import can_take_in
from baracuda_actor.pipelines.passes.numbering import new_storages
from baracuda_protocol import Cast

MAX_READERS = 4


def repeat_casts(graph: Graph) -> Graph:
    uses, storages = Uses(graph), new_storages(graph)
    names = defaultdict[int, dict[int, int]](dict)
    nodes: list[Node] = []
    for index, node in enumerate(graph.nodes):
        nodes.append(node := node.renamed(names.pop(index, {})))
        for reader in _further_readers(graph, uses, index):
            names[reader] |= (name := {node.results[0].handle: next(storages)})
            nodes.append(node.renamed(name))
    return graph._replace(nodes=tuple(nodes))


def _further_readers(graph: Graph, uses: Uses, index: int) -> list[int]:
    node = graph.nodes[index]
    if not isinstance(node.request, Cast) or not uses.is_private(result := node.results[0]):
        return []
    readers = list(dict.fromkeys(uses.readers[result.handle]))
    is_widening = node.request.input.dtype.itemsize <= result.dtype.itemsize
    is_worth_it = is_widening and len(readers) <= MAX_READERS
    return readers[1:] if is_worth_it and all(can_take_in(graph.nodes[i]) for i in readers) else []
