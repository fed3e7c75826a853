"""Moves a bias, and an activation, into the matrix product before them."""

from dataclasses import replace

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_protocol import Add, Gelu, GgufLinear, Linear, Matmul, Relu, Request, dtypes
from baracuda_protocol.layout import ALIGNMENT, broadcast_shapes
from baracuda_protocol.operand import Number, Operand

_DTYPES = dtypes.HALVES | {"float32"}
"""Those for which cuBLASLt has epilogues."""


def fold_epilogues(graph: Graph) -> Graph:
    uses = Uses(graph)
    nodes: dict[int, Node] = {}
    products: dict[int, tuple[int, Linear | GgufLinear]] = {}
    for index, node in enumerate(graph.nodes):
        for one in node.request.tensors():
            if one.handle not in products or len(uses.readers[one.handle]) > 1:
                continue
            at, product = products[one.handle]
            (result,) = nodes[at].results
            is_free = uses.is_private(result) and uses.can_delay(nodes[at], at, index)
            folded = _fold(product, one, node.request)
            if folded is not None and is_free and one.layout == result.layout:
                node = node._replace(request=folded)
                del nodes[at]
                break
        nodes[index] = node
        if (linear := _as_linear(node.request)) is not None:
            products[node.results[0].handle] = index, linear
    return graph._replace(nodes=tuple(nodes.values()))


def _as_linear(request: Request) -> Linear | GgufLinear | None:
    """The request as a linear layer with room for an epilogue, if it is a product with a matrix."""
    if type(request) is GgufLinear:
        return request
    if type(request) is Matmul and request.other.ndim == 2:
        weight = Operand(request.other.layout.swap(0, 1), request.other.handle)
        request = Linear(request.input, weight, tf32=request.tf32)
    if type(request) is not Linear or request.activation or request.weight.ndim != 2:
        return None
    return request if dtypes.name_of(request.input.dtype) in _DTYPES else None


def _fold(product: Linear | GgufLinear, result: Operand, after: Request) -> Request | None:
    addend = _addend(result, after) if product.bias is None else None
    if isinstance(product, GgufLinear):  # It takes any bias, such as a residual.
        return None if addend is None else replace(product, bias=addend)
    if type(after) is Relu:
        return replace(product, activation="relu")
    if type(after) is Gelu and after.approximate == "tanh":
        return replace(product, activation="gelu_tanh")
    if addend is not None and _is_row(addend, result):
        return replace(product, bias=Operand(addend.layout.take([-1]), addend.handle))
    return None


def _addend(result: Operand, after: Request) -> Operand | None:
    """The tensor that is added to the result, if that changes neither its shape nor its dtype."""
    if type(after) is not Add or type(after.alpha) is not int or after.alpha != 1:
        return None
    other = after.other if after.input is result else after.input
    if not isinstance(other, Operand) or isinstance(other, Number) or other.dtype != result.dtype:
        return None
    return other if broadcast_shapes(other.shape, result.shape) == result.shape else None


def _is_row(bias: Operand, result: Operand) -> bool:
    is_row = bias.ndim > 0 and bias.layout.size == bias.shape[-1] == result.shape[-1]
    return is_row and bias.layout.is_contiguous and bias.layout.byte_offset % ALIGNMENT == 0
