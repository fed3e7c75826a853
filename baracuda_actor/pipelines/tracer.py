"""The owner of tensors that records their requests, instead of posting them."""

import inspect
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import pydantic

from baracuda_actor._lane import Handle
from baracuda_actor.composites import compose
from baracuda_actor.pipelines.graph import Graph, Node, Trace
from baracuda_actor.pipelines.traced import Place, Traced, TracedNumber, needs_value
from baracuda_actor.pipelines.trees import CONSTANTS, Structure, flatten, flattened, unflatten
from baracuda_actor.tensor import Tensor
from baracuda_actor.writes import overwritten_sources, with_fields
from baracuda_protocol import Cast, Clone, Full, Pow, Request, Where, dtypes
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Number, Operand
from baracuda_protocol.request import Composite, check_call, naming

NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}

Example = Layout | type
"""An argument as a trace depends on it: a tensor's layout, or a number's type."""


class Tracer:
    """`service` owns the real tensors that may be bound as weights."""

    def __init__(self, service: Any = None) -> None:
        self.tracer: Any = None
        """While there is one, as when a function is differentiated, it gets every request."""
        self._service = service
        self._thread: int | None = threading.get_ident()
        self._storages = 0
        self._arguments: list[Operand] = []
        self._weights: dict[int, Handle] = {}
        self._bound: dict[int, int] = {}
        self._nodes: list[Node] = []

    @property
    def device(self) -> str:
        return str(self._service.device)

    def trace(
        self, function: Callable[..., Any], structure: Structure, examples: Sequence[Example]
    ) -> Trace:
        """Calls the function with `(args, kwargs)` of that structure. A tracer does this once."""
        try:
            args, kwargs = unflatten(structure, map(self._argument, examples))
            nesting, leaves = flattened(_call(function, args, kwargs), CONSTANTS)
            outputs = tuple(self._operand(_checked_result(leaf)) for leaf in leaves)
        finally:
            self._thread = None
        graph = Graph(tuple(self._arguments), self._weights, tuple(self._nodes), outputs)
        return Trace(graph, structure, nesting)

    def _argument(self, example: Example) -> Tensor:
        if isinstance(example, Layout):
            tensor = self._new(example)
        else:
            tensor = self._new(Layout.dense((), dtypes.named(NUMBER_DTYPES[example])), TracedNumber)
        self._arguments.append(self._operand(tensor))
        return tensor

    def _new(self, layout: Layout, kind: type[Traced] = Traced) -> Tensor:
        self._storages += 1
        return kind(layout, Place(self._storages - 1), self)

    def _operand(self, tensor: Operand) -> Operand:
        if tensor.owner is self:
            storage = tensor.handle.storage
        elif tensor.owner is self._service:
            storage = self._bind(tensor.handle)
        else:
            raise _escaped() if isinstance(tensor, Traced) else foreign()
        skipped = tensor.handle.offset * 8 // dtypes.bits(tensor.dtype)
        layout = tensor.layout
        layout = layout._replace(offset=layout.offset + skipped) if skipped else layout
        return (Number if isinstance(tensor, Number) else Operand)(layout, storage)

    def _bind(self, handle: Handle) -> int:
        if handle.storage not in self._bound:
            self._bound[handle.storage] = self._storages
            self._weights[self._storages] = handle.view(-handle.offset)
            self._storages += 1
        return self._bound[handle.storage]

    def done(self, tensor: Tensor) -> bool:
        if self._thread != threading.get_ident():
            raise _escaped()
        return False

    def submit(self, request: Request) -> Any:
        if self._thread != threading.get_ident():
            raise _escaped()
        if self.tracer is not None:
            return self.tracer.submit(request)
        with naming(request):
            check_traceable(request)
            views = request.views()
            layouts = [one.checked() for one in (request.infer() if views is None else views)]
        if views is not None:
            base = request.tensors()[0]
            if isinstance(base, Number):  # A view can be written to, and a number cannot.
                base = self.submit(Clone(base))
            return request.pack([view_of(base, one) for one in layouts])
        check_call(request)
        if isinstance(request, Composite):
            if request.in_place:
                overwritten_sources(request)  # Only for what it refuses.
            return compose(request)
        if request.in_place:
            return self._write(request)
        if isinstance(request, Pointwise) and not isinstance(request, Cast):
            tensors = request.tensors()
            if tensors and all(isinstance(tensor, Number) for tensor in tensors):
                return self._of_numbers(request)
        return self._record(request, layouts)

    def _record(self, request: Request, layouts: Sequence[Layout]) -> Any:
        recorded = request.over(map(self._operand, request.tensors()))
        results = [self._new(layout) for layout in layouts]
        self._nodes.append(Node(recorded, tuple(map(self._operand, results))))
        return request.pack(results or request.tensors()[: request.writes()])

    def _write(self, request: Request) -> Any:
        copies = {name: self.submit(Clone(x)) for name, x in overwritten_sources(request).items()}
        return self._record(with_fields(request, copies) if copies else request, ())

    def _of_numbers(self, request: Pointwise) -> Tensor:
        """Arithmetic on numbers alone is done in 64 bits, as Python's is, and gives a number."""
        widest = NUMBER_DTYPES[type(request.common_dtype().type().item())]
        if isinstance(request, Pow) and widest == "int64" and isinstance(request.exponent, Number):
            raise InvalidRequestError(
                "whether an int to the power of an int is an int depends on its value; in a "
                "pipeline, make the base a float"
            )
        fields = {}
        for name, x in request.operands().items():
            if isinstance(x, Operand):
                dtype = x.dtype if name == "condition" else widest
                fields[name] = self.submit(Cast(view_of(x, x.layout), dtype))
            elif isinstance(request, Where):  # Its condition has no say in its dtype.
                fields[name] = self.submit(Full((), x, dtype=widest))
        result = self.submit(with_fields(request, fields))
        return TracedNumber(result.layout, result.handle, self)


def trace_composite(request: Composite) -> Graph:
    """Its arguments are the request's tensors, and then its per-call numbers."""
    tensors, names = request.tensors(), request.scalar_names()

    def function(*values: Any) -> Any:
        traced = request.over(values[: len(tensors)])
        vars(traced).update(zip(names, values[len(tensors) :], strict=True))
        results = compose(traced)
        return () if request.in_place else results

    examples: list[Example] = [tensor.layout for tensor in tensors]
    examples += [type(getattr(request, name)) for name in names]
    structure = flatten((tuple(range(len(examples))), {}), [])
    graph = Tracer().trace(function, structure, examples).graph
    # The results are allocated as inferred, so a body that disagreed would write outside them.
    made = [(one.shape, one.dtype) for one in graph.outputs]
    assert request.in_place or made == [(one.shape, one.dtype) for one in request.infer()], made
    return graph


def check_traceable(request: Request) -> None:
    if request.is_deferred():
        raise InvalidRequestError(
            "the shape of its result depends on the data, but a pipeline's shapes are fixed when "
            "it is traced; await it outside the pipeline"
        )


def view_of(base: Operand, layout: Layout) -> Tensor:
    """Another layout over the handle of a tensor, whether that is traced or real."""
    layout, shift = layout.rebased()
    kind = Traced if isinstance(base, Traced) else Tensor
    return kind(layout, base.handle.view(shift), base.owner)


def _call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        result = function(*args, **kwargs)
    except pydantic.ValidationError as error:
        _, given = flattened([problem["input"] for problem in error.errors()])
        if any(isinstance(value, TracedNumber) for value in given):
            raise needs_value(reversed([*traceback.walk_tb(error.__traceback__)])) from error
        raise
    if inspect.iscoroutine(result):
        result.close()
        raise InvalidRequestError("a pipeline cannot await; make it a plain function of tensors")
    return result


def _checked_result(leaf: object) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise InvalidRequestError(
            f"a pipeline returns tensors, in tuples, lists and dicts, not {type(leaf).__name__}"
        )
    return leaf


def _escaped() -> InvalidRequestError:
    return InvalidRequestError(
        "this tensor was made while a pipeline was traced, and means nothing outside that; "
        "return it, or keep state by writing in place, as in `state[...] = x`"
    )


def foreign() -> InvalidRequestError:
    return InvalidRequestError("a tensor belongs to another service")
