"""Takes a loss from its backward, which has to compute it anyway.

The backward moves up to the place of the loss, and with it whatever its `grad` is made of. That
saves `cross_entropy` a pass over the logits, and `linear_cross_entropy` a product.
"""

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_actor.pipelines.passes.prune import identity
from baracuda_protocol.loss_entropy import LossBackward


def merge_losses(graph: Graph) -> Graph:
    # A merge moves only the nodes up to its own backward, and removes one of those.
    places = [i for i, node in enumerate(graph.nodes) if isinstance(node.request, LossBackward)]
    count = len(graph.nodes)
    for place in places:
        graph = _merged(graph, place - (count - len(graph.nodes)))
    return graph


def _merged(graph: Graph, end: int) -> Graph:
    nodes, uses, backward = graph.nodes, Uses(graph), graph.nodes[end]
    start = _forward_of(graph, uses, end)
    if start is None or not uses.is_private(backward.results[0]):
        return graph
    moved = _ancestry(graph, start, end)
    is_free = not uses.readers[backward.results[0].handle] and start not in moved
    if not (is_free and all(uses.can_delay(nodes[index], start, index) for index in moved)):
        return graph
    both = backward._replace(results=(*nodes[start].results, *backward.results[1:]))
    early = (nodes[index] for index in range(start + 1, end) if index in moved)
    late = (nodes[index] for index in range(start + 1, end) if index not in moved)
    return graph._replace(nodes=(*nodes[:start], *early, both, *late, *nodes[end + 1 :]))


def _forward_of(graph: Graph, uses: Uses, end: int) -> int | None:
    request = graph.nodes[end].request
    assert isinstance(request, LossBackward)
    forward = request.forward()
    wanted = identity(Node(forward, ()), uses, end)
    earlier = (index for index in uses.readers[forward.tensors()[0].handle] if index < end)
    return next((i for i in earlier if identity(graph.nodes[i], uses, i) == wanted), None)


def _ancestry(graph: Graph, start: int, end: int) -> set[int]:
    """The node at `end`, and those from `start` on whose results lead to it."""
    found, needed = {end}, {one.handle for one in graph.nodes[end].reads()}
    for index in reversed(range(start, end)):
        if any(one.handle in needed for one in graph.nodes[index].results):
            found.add(index)
            needed.update(one.handle for one in graph.nodes[index].reads())
    return found
