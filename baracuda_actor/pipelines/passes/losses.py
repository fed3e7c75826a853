"""Takes a loss from its backward, which has to compute it anyway.

That saves `cross_entropy` a pass over the logits, and `linear_cross_entropy` a product. The loss
moves down to its backward, and with it whatever is made of it. To move the backward up instead
would keep the gradients of all losses at once.
"""

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_actor.pipelines.passes.prune import identity
from baracuda_protocol.loss_entropy import LossBackward


def merge_losses(graph: Graph) -> Graph:
    if not (pairs := _pairs(graph)):
        return graph
    deadlines = _deadlines(graph)
    pairs = {start: end for start, end in pairs.items() if end < deadlines[start]}
    nodes = dict(enumerate(graph.nodes))
    for start, end in pairs.items():
        backward = nodes.pop(end)
        nodes[start] = backward._replace(results=(*nodes[start].results, *backward.results[1:]))
    places: dict[int, int] = {}
    ready: dict[int, int] = {}
    for index, node in nodes.items():
        place = max([pairs.get(index, index), *(ready.get(x.handle, 0) for x in node.reads())])
        places[index] = place
        ready |= {one.handle: place for one in node.results}
    return graph._replace(nodes=tuple(nodes[i] for i in sorted(nodes, key=places.__getitem__)))


def _pairs(graph: Graph) -> dict[int, int]:
    """The place of each loss that has a backward, and of the first whose own loss is not used."""
    uses = Uses(graph)
    backwards: dict[object, int] = {}
    pairs: dict[int, int] = {}
    for index, node in reversed(list(enumerate(graph.nodes))):
        if isinstance(request := node.request, LossBackward):
            if uses.is_private(loss := node.results[0]) and not uses.readers[loss.handle]:
                backwards[identity(Node(request.forward(), ()), uses, index)] = index
        elif backwards and (end := backwards.pop(identity(node, uses, index), None)):
            pairs[index] = end
    return pairs


def _deadlines(graph: Graph) -> dict[int, int]:
    """For each node, the first that it must still come before, however far others move down.

    Writes and backwards stay. Nothing passes a write to the state, which a bad target must stop.
    """
    state, barrier = set(graph.state()), len(graph.nodes)
    deadlines: dict[int, int] = {}
    needed: dict[int, int] = {}
    written: dict[int, int] = {}
    for index, node in reversed(list(enumerate(graph.nodes))):
        reads, targets = ({one.handle for one in x} for x in (node.reads(), node.targets()))
        limits = [barrier, *(written.get(storage, barrier) for storage in reads)]
        limits += [needed.get(one.handle, barrier) for one in node.results]
        stays = targets or isinstance(node.request, LossBackward)
        deadlines[index] = deadline = index if stays else min(limits)
        needed |= {storage: min(needed.get(storage, deadline), deadline) for storage in reads}
        written |= dict.fromkeys(targets, index)
        barrier = index if targets & state else barrier
    return deadlines
