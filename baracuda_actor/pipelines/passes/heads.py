"""Has attention store its heads side by side, if a copy would only put them so."""

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_protocol import ScaledDotProductAttention
from baracuda_protocol.fused import FusedAttention
from baracuda_protocol.operand import Operand
from baracuda_protocol.shape import Copying


def join_heads(graph: Graph) -> Graph:
    uses, nodes = Uses(graph), dict(enumerate(graph.nodes))
    for index, node in enumerate(graph.nodes):
        if type(node.request) is not ScaledDotProductAttention or len(node.results) != 1:
            continue
        (output,) = node.results
        readers = uses.readers[output.handle]
        if len(readers) == 1 and uses.is_private(output) and _joins(nodes[readers[0]], output):
            request, (copy,) = FusedAttention(**vars(node.request)), nodes.pop(readers[0]).results
            nodes[index] = Node(request, (Operand(request.infer()[0], copy.handle),))
    return graph._replace(nodes=tuple(nodes.values()))


def _joins(reader: Node, output: Operand) -> bool:
    is_copy = isinstance(reader.request, Copying) and output.ndim > 2
    return is_copy and reader.reads()[0].layout == output.layout.swap(-3, -2)
