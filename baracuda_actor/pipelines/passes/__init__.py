"""Each pass takes a graph and gives one with the same results, in time linear in its size."""

from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.passes import (
    boundary,
    casts,
    checks,
    epilogues,
    fusion,
    heads,
    losses,
    products,
    prune,
    siblings,
)

PASSES = (
    boundary.load_numbers,
    boundary.copy_outputs,
    prune.drop_dead,
    prune.merge_repeated,
    losses.merge_losses,
    epilogues.fold_epilogues,
    products.widen_products,
    boundary.write_outputs_directly,
    heads.join_heads,
    siblings.merge_siblings,
    casts.repeat_casts,
    fusion.fuse,
    boundary.stage_arguments,
    checks.gather_statuses,
)


def optimise(graph: Graph) -> Graph:
    for improve in PASSES:
        graph = improve(graph)
    return graph
