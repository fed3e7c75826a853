"""Moves an RMS norm, and a SwiGLU, into the product of one row that is next to them.

For one row those ops are all latency, and a launch costs as much as reading megabytes of weights.
"""

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_protocol import GgufLinear, Linear, Request, RmsNorm, Swiglu
from baracuda_protocol.fused import FusedLinear
from baracuda_protocol.operand import Operand


def widen_products(graph: Graph) -> Graph:
    uses = Uses(graph)
    nodes: dict[int, Node] = {}
    makers: dict[int, int] = {}
    for index, node in enumerate(graph.nodes):
        at = next((makers.get(one.handle) for one in node.request.tensors()), None)
        joined = None if at is None else _joined(nodes[at], node.request)
        if at is not None and joined is not None and _serves_only(nodes[at], at, index, uses):
            node = node._replace(request=joined)
            del nodes[at]
        nodes[index] = node
        if len(node.results) == 1:
            makers[node.results[0].handle] = index
    return graph._replace(nodes=tuple(nodes.values()))


def _serves_only(node: Node, at: int, reader: int, uses: Uses) -> bool:
    (result,) = node.results
    is_own = all(index == reader for index in uses.readers[result.handle])
    return is_own and uses.is_private(result) and uses.can_delay(node, at, reader)


def _joined(maker: Node, reader: Request) -> Request | None:
    (value,) = maker.results
    if type(maker.request) is RmsNorm and _reads_whole(reader, value):
        return _after_norm(maker.request, reader)
    if type(reader) is Swiglu and reader.gate.handle == value.handle:
        return _gated(maker.request, reader)
    return None


def _reads_whole(reader: Request, value: Operand) -> bool:
    """As its first tensor, in order, and as no other."""
    first, *others = reader.tensors()
    is_whole = first.layout.is_contiguous and first.layout.size == value.layout.size
    return is_whole and all(one.handle != value.handle for one in others)


def _as_fused(request: Request) -> FusedLinear | None:
    if type(request) is FusedLinear:
        return request
    if type(request) is not GgufLinear and (type(request) is not Linear or not _is_plain(request)):
        return None
    from kernels_cuda import matvec  # The planners are slow to import.

    if matvec.suits(request.weight.layout, request.input.layout):
        return FusedLinear(request.input, request.weight, request.bias)
    return None


def _is_plain(linear: Linear) -> bool:
    bias, rows = linear.bias, linear.weight.shape[:1]
    is_row = bias is None or (bias.shape == rows and bias.layout.is_contiguous)
    return is_row and linear.weight.ndim == 2 and not linear.activation


def _after_norm(norm: RmsNorm, reader: Request) -> Request | None:
    if norm.weight is None or norm.weight.dtype != norm.input.dtype:
        return None
    if (product := _as_fused(reader)) is None:
        return None
    from kernels_cuda import matvec

    length = product.input.shape[-1]
    if not all(matvec.is_vector(one.layout, length) for one in norm.tensors()):
        return None
    row = Operand(product.input.layout._replace(offset=norm.input.layout.offset), norm.input.handle)
    return FusedLinear(
        row, product.weight, product.bias, norm_weight=norm.weight, eps=norm.epsilon()
    )


def _gated(maker: Request, swiglu: Swiglu) -> Request | None:
    """Each of its operands must be a run of the product's result, and so of the weight's rows."""
    shape, product = swiglu.input.shape, _as_fused(maker)
    if product is None or product.bias is not None or product.gate_weight is not None:
        return None
    runs = [one.layout for one in swiglu.tensors()]
    if not all(x.is_contiguous and x.shape == (*product.input.shape[:-1], x.size) for x in runs):
        return None
    if swiglu.gate.shape != shape:
        return None
    weight = product.weight
    up, gate = (Operand(weight.layout.narrow(0, x.offset, x.size), weight.handle) for x in runs)
    return FusedLinear(
        product.input, up, norm_weight=product.norm_weight, eps=product.eps, gate_weight=gate
    )
