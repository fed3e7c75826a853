"""Numbers for the storages that a pass adds."""

import itertools
from collections.abc import Iterator

from baracuda_actor.pipelines.graph import Graph


def new_storages(graph: Graph) -> Iterator[int]:
    """No node makes an empty storage, so those that are only read or returned count too."""
    operands = (one for node in graph.nodes for one in (*node.reads(), *node.results))
    used = (one.handle for one in (*graph.arguments, *graph.outputs, *operands))
    return itertools.count(max((*graph.weights, *used), default=-1) + 1)
