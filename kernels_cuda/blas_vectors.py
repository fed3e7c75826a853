"""Plans the measures of a vector, each a functor in the reduction skeleton."""

from baracuda_protocol import Asum, Dot, Nrm2, dtypes
from baracuda_protocol.blas_vectors import Extreme, Measure
from baracuda_protocol.dtypes import DType
from kernels_cuda.folding import fold_last
from kernels_cuda.plan import Builder, planner
from kernels_cuda.source import Source


def _measure(request: Measure, builder: Builder, term: str, fold: str, dtype: DType) -> None:
    inputs = [*map(builder.tensor, request.tensors())]
    source = Source.of(term, inputs, request.x.shape, "blas.cuh")
    fold_last(builder, builder.results[0], fold, source, dtypes.widened(dtype))


@planner.register
def _dot(request: Dot, builder: Builder) -> None:
    term = "ConjugateMul" if request.conjugate else "Mul"
    _measure(request, builder, term, "Sum", request.result_dtype())


@planner.register
def _asum(request: Asum, builder: Builder) -> None:
    _measure(request, builder, "Taxicab", "Sum", request.result_dtype())


@planner.register
def _nrm2(request: Nrm2, builder: Builder) -> None:
    double = dtypes.named("float64")
    functors = ("Abs", "Hypot") if request.result_dtype() == double else ("WideSquare", "RootOfSum")
    _measure(request, builder, *functors, double)


@planner.register
def _extreme(request: Extreme, builder: Builder) -> None:
    fold = "Argmax" if request.sign > 0 else "Argmin"
    _measure(request, builder, "Taxicab", fold, dtypes.real_of(request.x.dtype))
