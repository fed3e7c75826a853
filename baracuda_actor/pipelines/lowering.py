"""From a node of a graph to its CUDA plan. None of this needs a GPU."""

from baracuda_actor.pipelines.graph import Node
from baracuda_protocol.operand import Operand
from kernels_cuda import planning, status
from kernels_cuda.calls import Pointer
from kernels_cuda.plan import Plan


def operands_of(node: Node) -> list[Operand]:
    """In the order of the plan's slots."""
    return [*node.request.tensors(), *node.results, *filter(None, [node.guard])]


def plan_of(node: Node, is_hopper: bool = False) -> Plan:
    tensors = node.request.tensors()
    outline = node.request.over(one.over(slot) for slot, one in enumerate(tensors))
    layouts = [one.layout for one in node.results or node.targets()]
    plan = planning.plan(outline, layouts, is_hopper)
    if node.guard is None:
        return plan
    return status.guarded(plan, Pointer(len(tensors) + len(node.results)), node.guard.layout.size)
