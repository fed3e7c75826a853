"""Gives one launch to small linear layers of one input, such as a query's, a key's and a value's.

As branches of a graph, they would take longer to fork and join than to run.
"""

from collections import defaultdict
from collections.abc import Hashable

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_protocol import Linear
from baracuda_protocol.fused import SiblingLinears

MAX_LAYERS = 4


def merge_siblings(graph: Graph) -> Graph:
    nodes = dict(enumerate(graph.nodes))
    for family in _families(graph):
        if 1 < len(family) <= MAX_LAYERS:
            results = tuple(graph.nodes[index].results[0] for index in family)
            first, *others = family
            nodes[first] = Node(SiblingLinears([*family.values()]), results)
            for index in others:
                del nodes[index]
    return graph._replace(nodes=tuple(nodes.values()))


def _families(graph: Graph) -> list[dict[int, Linear]]:
    """Layers, by their nodes' indices, that could all run where the first does."""
    uses, families = Uses(graph), defaultdict[Hashable, dict[int, Linear]](dict)
    made = {result.handle for node in graph.nodes for result in node.results}
    for index, node in enumerate(graph.nodes):
        if type(layer := node.request) is not Linear:
            continue
        from kernels_cuda import small_product  # The planners are slow to import.

        x, *parameters = layer.tensors()
        are_given = all(one.handle not in made and not uses.is_written(one) for one in parameters)
        if are_given and small_product.suits(layer):
            families[x.handle, x.layout, uses.writes_before(x, index), layer.activation][index] = (
                layer
            )
    return [*families.values()]
