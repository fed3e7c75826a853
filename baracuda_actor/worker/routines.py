"""What a client's definitions become. Each is checked once, and then called many times."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import anyio.to_thread

from baracuda_actor.pipelines.graph import Trace
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.pipelines.resubmit import resubmit
from baracuda_actor.pipelines.saved.reading import decode_trace
from baracuda_actor.pipelines.saved.schema import SavedGraph
from baracuda_actor.remote.operations import decode_op
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_actor.worker.holdings import Holdings
from baracuda_actor.worker.premises import Premises
from baracuda_protocol import Request
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout, storage_size
from baracuda_protocol.operand import Number, Operand
from baracuda_protocol.request import naming
from baracuda_protocol.wire.messages import DefineGraph, DefineOp, Form


class Routine(NamedTuple):
    tensors: list[tuple[Layout, range]]
    """The layout of each, and the bits that it reaches."""
    numbers: list[type]
    results: list[tuple[range, int]]
    """The extent of each, and its size."""
    run: Callable[[list[Tensor], list[complex], Route | None], Any]
    """Gives what `submit` does."""
    writes: int = 0

    @classmethod
    def of(
        cls, tensors: Sequence[Layout], numbers: list[type], results: Sequence[Layout], run: Any
    ) -> "Routine":
        made = [(range(8 * one.nbytes), storage_size(one)) for one in results]
        return cls([(one, one.bits_reached()) for one in tensors], numbers, made, run)


def op_routine(premises: Premises, definition: DefineOp) -> Routine:
    def read(form: Any) -> Operand:
        return Operand(Form.model_validate(form).layout(), None)

    request = decode_op(premises.allows_kernels, definition.op, definition.fields, read)
    with naming(request):
        if request.views() is not None:
            raise InvalidRequestError("a view is for the client to work out")
        results = [layout.checked() for layout in request.infer()]
    names, submit = request.scalar_names(), premises.owner.submit
    # Where an op splits in its own way, its numbers decide the results that were just inferred.
    varying = names if type(request).split is Request.split else []
    kind, fields = type(request), vars(request)
    changing = [name for name, value in fields.items() if isinstance(value, Operand)] + varying

    def run(tensors: list[Any], numbers: list[Any], route: Route | None) -> Any:
        call = object.__new__(kind)
        (own := vars(call)).update(fields)
        own.update(zip(changing, tensors + numbers, strict=False))
        return submit(call, route)

    layouts, kinds = [x.layout for x in request.tensors()], [type(vars(request)[n]) for n in names]
    routine = Routine.of(layouts, kinds, () if request.in_place else results, run)
    return routine._replace(writes=request.writes())


async def graph_routine(premises: Premises, holdings: Holdings, definition: DefineGraph) -> Routine:
    owner, weights = premises.owner, definition.weights
    handles = {
        name: holdings.reach(place, range(8 * size)) for name, (place, size) in weights.items()
    }
    saved, trace = await anyio.to_thread.run_sync(_decoded, definition, premises.allows_kernels)
    graph = trace.graph._replace(weights={n: handles[name] for name, n in saved.weights.items()})
    is_number = [isinstance(one, Number) for one in graph.arguments]

    def function(*arguments: Any) -> tuple[Tensor, ...]:
        return tuple(resubmit(owner, graph, arguments))

    function.__name__ = definition.name.replace("\0", "")
    lanes = owner.lanes.topology.owners["pipelines"]
    pipeline = Pipeline(owner, function, lanes[definition.stream % len(lanes)])

    def run(tensors: list[Tensor], numbers: list[complex], route: Route | None) -> Any:
        sources = iter(tensors), iter(numbers)
        return pipeline(*[next(sources[one]) for one in is_number])

    tensors = (one.layout for one in graph.arguments if not isinstance(one, Number))
    layouts = [x._replace(offset=n) for x, n in zip(tensors, definition.offsets, strict=True)]
    kinds = [x.python_type for x in graph.arguments if isinstance(x, Number)]
    return Routine.of(layouts, kinds, graph.result_layouts(), run)


def _decoded(definition: DefineGraph, allows_kernels: bool) -> tuple[SavedGraph, Trace]:
    saved = SavedGraph.model_validate(definition.graph)
    sizes = {name: size for name, (_, size) in definition.weights.items()}
    return saved, decode_trace(saved, sizes, partial(decode_op, allows_kernels))
