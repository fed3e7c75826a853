"""Removes the nodes that nothing needs, and those that repeat another."""

from baracuda_actor.pipelines.graph import Graph, Node, Uses, renamed
from baracuda_protocol import Request
from baracuda_protocol.in_place import Assign
from baracuda_protocol.operand import Operand


def drop_dead(graph: Graph) -> Graph:
    needed = {output.handle for output in graph.outputs} | set(graph.state())
    live: list[Node] = []
    for node in reversed(graph.nodes):
        effects = (*node.results, *node.targets())
        is_needed = any(one.handle in needed and one.layout.size for one in effects)
        if is_needed and not _assigns_itself(node.request):
            needed.update(one.handle for one in node.reads())
            live.append(node)
    return graph._replace(nodes=tuple(reversed(live)))


def _assigns_itself(request: Request) -> bool:
    """Python ends `x[...] += y` with such a write."""
    places = [(one.handle, one.layout) for one in request.tensors()]
    return type(request) is Assign and places[:1] == places[1:]


def merge_repeated(graph: Graph) -> Graph:
    uses = Uses(graph)
    names: dict[int, int] = {}
    seen: dict[object, Node] = {}
    nodes: list[Node] = []
    for index, node in enumerate(graph.nodes):
        node = node.renamed(names)
        can_merge = node.results and all(map(uses.is_private, node.results))
        first = seen.setdefault(identity(node, uses, index), node) if can_merge else node
        if first is node:
            nodes.append(node)
        else:
            names |= {a.handle: b.handle for a, b in zip(node.results, first.results, strict=True)}
    return graph._replace(nodes=tuple(nodes), outputs=renamed(graph.outputs, names))


def identity(node: Node, uses: Uses, index: int) -> object:
    """Fields count by their spelling, which tells 1 from 1.0 and 0.0 from -0.0."""
    fields = (
        (type(value), value.layout, value.handle, uses.writes_before(value, index))
        if isinstance(value, Operand)
        else (value, repr(value) if isinstance(value, int | float | complex) else None)
        for value in vars(node.request).values()
    )
    return type(node.request), tuple(fields)
