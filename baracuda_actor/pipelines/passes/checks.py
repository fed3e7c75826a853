"""Gives each op that checks its data a status word, and stops later writes if one is set."""

from baracuda_actor.pipelines.graph import Graph, Node
from baracuda_actor.pipelines.passes.numbering import new_storages
from baracuda_protocol import Zeros, dtypes
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.status import Report


def gather_statuses(graph: Graph) -> Graph:
    """A lone op needs none: it tells the host itself, as a request does."""
    count = sum(node.request.checks_data() for node in graph.nodes)
    if not count or len(graph.nodes) == 1:
        return graph
    words = Operand(Layout.dense((count,), dtypes.named("int64")), next(new_storages(graph)))
    state, checked = set(graph.state()), 0
    nodes = [Node(Zeros(count, dtype=words.dtype), (words,))]
    for node in graph.nodes:
        if checked and any(target.handle in state for target in node.targets()):
            node = node._replace(guard=Operand(words.layout.narrow(0, 0, checked), words.handle))
        if node.request.checks_data():
            node = node._replace(status=Operand(words.layout.narrow(0, checked, 1), words.handle))
            checked += 1
        nodes.append(node)
    return graph._replace(nodes=(*nodes, Node(Report(words), ())))
