"""Where a graph meets its caller: the numbers, arguments and results, which vary by call.

Our kernels get their pointers anew on each replay. A library's cannot, so a call that has one such
pointer stays outside the CUDA graph. If it is small and there are others, a copy is cheaper.
"""

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_actor.pipelines.passes.numbering import new_storages
from baracuda_protocol import Clone, Full
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Number, Operand

MAX_STAGED = 2**20
"""The most bytes that are copied for the sake of a capture."""


class Parameter(Full):
    """Stores one of the call's numbers, in place of its own `fill_value`."""

    position: int


def calls_library(node: Node) -> bool:
    return node.request.family in ("blas", "fft") and node.request.needs_handle


def _is_worth_staging(graph: Graph) -> bool:
    return sum(map(calls_library, graph.nodes)) > 1


def _copy(source: Operand, storage: int) -> Node:
    result = Operand(Layout.dense(source.shape, source.dtype), storage)
    return Node(Clone(Operand(source.layout, source.handle)), (result,))


def load_numbers(graph: Graph) -> Graph:
    numbers = [one for one in graph.arguments if isinstance(one, Number)]
    loads = []
    for position, number in enumerate(numbers):
        request = Parameter((), number.dtype.type().item(), dtype=number.dtype)
        vars(request)["position"] = position
        loads.append(Node(request, (Operand(number.layout, number.handle),)))
    tensors = tuple(one for one in graph.arguments if not isinstance(one, Number))
    return graph._replace(arguments=tensors, nodes=(*loads, *graph.nodes))


def copy_outputs(graph: Graph) -> Graph:
    """Gives each output a storage of its own."""
    copies = list(map(_copy, graph.outputs, new_storages(graph)))
    outputs = tuple(copy.results[0] for copy in copies)
    return graph._replace(nodes=(*graph.nodes, *copies), outputs=outputs)


def write_outputs_directly(graph: Graph) -> Graph:
    """Undoes `copy_outputs` where the copy is of the whole of an intermediate."""
    outputs = {output.handle for output in graph.outputs}
    sizes = {x.handle: x.layout.size for node in graph.nodes for x in node.results}
    if _is_worth_staging(graph):
        for node in filter(calls_library, graph.nodes):
            for one in (*node.reads(), *node.results):
                if one.layout.nbytes <= MAX_STAGED:
                    sizes.pop(one.handle, None)
    names: dict[int, int] = {}
    nodes = []
    for node in graph.nodes:
        if node.results and node.results[0].handle in outputs:
            (source,) = node.reads()
            if source.layout.is_contiguous and source.layout.size == sizes.get(source.handle):
                del sizes[source.handle]
                names[source.handle] = node.results[0].handle
                continue
        nodes.append(node)
    return graph._replace(nodes=tuple(node.renamed(names) for node in nodes))


def stage_arguments(graph: Graph) -> Graph:
    if not _is_worth_staging(graph):
        return graph
    uses, storages = Uses(graph), new_storages(graph)
    constant = {one.handle for one in graph.arguments if not uses.is_written(one)}
    copies: dict[tuple[int, Layout], Node] = {}

    def staged(one: Operand) -> Operand:
        if one.handle not in constant or not 0 < one.layout.nbytes <= MAX_STAGED:
            return one
        if (one.handle, one.layout) not in copies:
            copies[one.handle, one.layout] = _copy(one, next(storages))
        return copies[one.handle, one.layout].results[0]

    nodes = [
        node._replace(request=node.request.over(map(staged, node.request.tensors())))
        if calls_library(node)
        else node
        for node in graph.nodes
    ]
    return graph._replace(nodes=(*copies.values(), *nodes))
