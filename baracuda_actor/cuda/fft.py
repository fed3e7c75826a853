"""Fourier transforms on cuFFT. Their work area comes from the pool, for each call."""

from nvmath.bindings import cufft

from baracuda_actor.cuda.libraries import data_type
from baracuda_actor.cuda.linker import Linker, emit
from baracuda_protocol import dtypes
from kernels_cuda.calls import Fourier

_FORWARD, _INVERSE = -1, 1


@emit.register
def _fourier(call: Fourier, linker: Linker) -> None:
    plan = linker.own(cufft.create(), cufft.destroy)
    cufft.set_auto_allocation(plan, 0)
    size = cufft.xt_make_plan_many(
        *(plan, 1, [call.points]),
        *([call.source_length], 1, call.source_stride, data_type(call.source_dtype)),
        *([call.target_length], 1, call.target_length, data_type(call.target_dtype)),
        *(call.batch, data_type(dtypes.complex_of(call.source_dtype))),
    )
    cufft.set_stream(plan, linker.handles.stream)
    if size:
        linker.call("cufftSetWorkArea", plan, linker.workspace(size))
    direction = _INVERSE if call.inverse else _FORWARD
    linker.call("cufftXtExec", plan, call.source, call.target, direction)
