"""Makes a graph's random ops give fresh numbers on each call.

The count of a pipeline's calls is one more argument of its graph, and is the `draw` of those ops.
A trace is saved without this, so an op that has no seed gets a new one wherever it is loaded.
"""

from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.passes.numbering import new_storages
from baracuda_protocol import dtypes
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Number, Operand
from baracuda_protocol.random import Random


def with_draws(graph: Graph) -> Graph:
    """With every random op seeded, and the count as its last argument if any needs that."""
    count = Number(Layout.dense((), dtypes.named("int64")), next(new_storages(graph)))

    def seeded(node: Node) -> Node:
        if not isinstance(request := node.request, Random):
            return node
        # Whoever passes a seed, or keeps one in a tensor, decides when the numbers change.
        return node._replace(
            request=request.seeded(0 if isinstance(request.seed, Operand) else count)
        )

    nodes = tuple(map(seeded, graph.nodes))
    is_counted = any(isinstance(x.request, Random) and x.request.draw is count for x in nodes)
    return graph._replace(arguments=graph.arguments + (count,) * is_counted, nodes=nodes)
