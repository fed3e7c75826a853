"""Plans the reduce family: each op is its functor in the reduction skeleton."""

from baracuda_protocol import ReduceTo, VectorNorm, dtypes
from baracuda_protocol.reduce import PlaceOfPeak, Reduction
from kernels_cuda.folding import Fold, fold_into
from kernels_cuda.plan import Builder, planner
from kernels_cuda.source import Source

_NORMS = {1: "NormOne", 2: "NormTwo", float("inf"): "NormInfinity"}
_UNDOING = {"sum": "Sum", "prod": "Prod", "max": "Amax", "min": "Amin"}


@planner.register
def _reduction(request: Reduction, builder: Builder) -> None:
    source = Source.plain(builder.tensor(request.operand), request.read_dtype())
    reduce(request, builder, source)


def reduce(request: Reduction, builder: Builder, source: Source) -> None:
    """`source` stands for the request's input, converted to its `read_dtype`."""
    dtype, is_positional = dtypes.widened(request.read_dtype()), isinstance(request, PlaceOfPeak)
    fold = Fold(_functor(request), dtype, request.divisor(), is_positional)
    fold_into(builder, builder.results[0], fold, source, request.reduced_dims())


def _functor(request: Reduction) -> str:
    if isinstance(request, VectorNorm):
        return _NORMS[request.ord]
    return _UNDOING[request.op] if isinstance(request, ReduceTo) else type(request).__name__
