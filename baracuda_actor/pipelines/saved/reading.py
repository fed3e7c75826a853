"""A saved graph as a trace. A digest can be made anew, so nothing in a file is taken on trust."""

from collections.abc import Callable, Mapping
from typing import Any

from baracuda_actor.pipelines.graph import Graph, Node, Trace
from baracuda_actor.pipelines.saved.nests import decode_nest
from baracuda_actor.pipelines.saved.schema import (
    SavedGraph,
    SavedNode,
    SavedTensor,
    parse_tensor,
)
from baracuda_actor.pipelines.tracer import NUMBER_DTYPES, check_traceable
from baracuda_actor.pipelines.trees import CONSTANTS, FLAGS, Structure, flattened
from baracuda_protocol import Cast, Request, dtypes
from baracuda_protocol.elementwise import Pointwise, is_tensor
from baracuda_protocol.encoding import Json, ReadOperand, decode_request
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Number, Operand
from baracuda_protocol.request import naming

Decode = Callable[[str, Mapping[str, Json], ReadOperand], Request]


def decode_trace(
    saved: SavedGraph, weights: Mapping[str, int], decode: Decode = decode_request
) -> Trace:
    """`weights` has their sizes. Its graph has yet to be given the handles of its weights."""
    storages = _Storages()
    for name, storage in saved.weights.items():
        if name not in weights:
            raise InvalidRequestError(f"it has no weight called {name!r}")
        storages.bind(storage, weights[name])
    args = decode_nest(saved.args, storages.argument)
    kwargs = {name: decode_nest(one, storages.argument) for name, one in saved.kwargs.items()}
    structure, arguments = _operands_in((args, kwargs), FLAGS)
    nodes = tuple(_node(one, storages, decode) for one in saved.nodes)
    returned = decode_nest(saved.outputs, storages.use)
    nesting, outputs = _operands_in(returned, CONSTANTS)
    return Trace(Graph(arguments, {}, nodes, outputs), structure, nesting)


def _operands_in(value: Any, constants: frozenset[type]) -> tuple[Structure, tuple[Operand, ...]]:
    structure, leaves = flattened(value, constants)
    for leaf in leaves:
        if not isinstance(leaf, Operand):
            raise InvalidRequestError(f"{leaf!r} stands where a tensor should")
    return structure, tuple(leaves)


def _node(saved: SavedNode, storages: "_Storages", decode: Decode) -> Node:
    request = decode(saved.op, saved.fields, storages.use)
    results = tuple(map(_operand, saved.results))
    with naming(request):
        if [one.layout for one in results] != _result_layouts(request):
            raise InvalidRequestError("its results are not those that its operands give")
    for result in results:
        storages.make(result)
    return Node(request, results)


def _result_layouts(request: Request) -> list[Layout]:
    check_traceable(request)
    if request.views() is not None:
        raise InvalidRequestError("a view cannot be a node")
    # Tracing would widen such an op, and so change its result. A trace holds the widened one.
    is_arithmetic = isinstance(request, Pointwise) and not isinstance(request, Cast)
    if is_arithmetic and not any(map(is_tensor, request.tensors())):
        raise InvalidRequestError("it has no tensor among its operands")
    layouts = [layout.checked() for layout in request.infer()]
    request.check_scalars()
    return [] if request.in_place else layouts


def _operand(saved: SavedTensor) -> Operand:
    if len(saved.shape) != len(saved.strides):
        raise InvalidRequestError(f"strides {saved.strides} do not fit shape {saved.shape}")
    if saved.number and (saved.shape or saved.dtype not in NUMBER_DTYPES.values()):
        raise InvalidRequestError(f"a number cannot be {saved.dtype} of shape {saved.shape}")
    dtype = dtypes.named(saved.dtype)
    layout = Layout(tuple(saved.shape), tuple(saved.strides), dtype, saved.offset).checked()
    return (Number if saved.number else Operand)(layout, saved.storage)


class _Storages:
    """Those that exist at a point in a graph, and the bits of each."""

    def __init__(self) -> None:
        self._extents: dict[int, range] = {}
        self._dtypes: dict[int, dtypes.DType] = {}
        """A weight has none, as it is plain bytes."""

    def bind(self, storage: int, size: int) -> None:
        self._add(storage, range(8 * size))

    def make(self, whole: Operand) -> None:
        self._add(whole.handle, whole.layout.bits_reached())
        self._dtypes[whole.handle] = whole.dtype

    def _add(self, storage: int, extent: range) -> None:
        if storage in self._extents:
            raise InvalidRequestError(f"storage {storage} is made twice")
        self._extents[storage] = extent

    def argument(self, data: Json) -> Operand:
        operand = _operand(parse_tensor(data))
        self.make(operand)
        return operand

    def use(self, data: Json) -> Operand:
        operand = _operand(parse_tensor(data))
        storage, reached = operand.handle, operand.layout.bits_reached()
        extent = self._extents.get(storage)
        if extent is None:
            raise InvalidRequestError(f"storage {storage} is used before it is made")
        if self._dtypes.get(storage, operand.dtype) != operand.dtype:
            raise InvalidRequestError(f"storage {storage} does not hold {operand.dtype}")
        if isinstance(operand, Number) and storage not in self._dtypes:
            raise InvalidRequestError(f"storage {storage} is a weight, not a number")
        if reached and not extent.start <= reached.start < reached.stop <= extent.stop:
            raise InvalidRequestError(f"a tensor reaches outside storage {storage}")
        return operand
