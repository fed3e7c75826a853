"""Fourier transforms on cuFFT. Their work area comes from the pool, for each call."""

import ctypes
import math

from nvmath.bindings import cufft

from baracuda_actor.cuda.libraries import data_type
from baracuda_actor.cuda.linker import Linker, emit
from baracuda_protocol import dtypes
from kernels_cuda.calls import Fourier
from kernels_cuda.fft import scaling_callback

_FORWARD, _INVERSE = -1, 1
_CALLBACK = ctypes.create_string_buffer(b"store_scaled")


@emit.register
def _fourier(call: Fourier, linker: Linker) -> None:
    plan = linker.own(cufft.create(), cufft.destroy)
    cufft.set_auto_allocation(plan, 0)
    if call.scale != 1:
        _add_callback(plan, call, linker)
    sides = call.source, call.target
    # With no shapes given, cuFFT takes both sides as dense, for which it may have better kernels.
    is_dense = all((end.stride, end.distance) == (1, math.prod(end.shape)) for end in sides)
    ends = [
        part
        for end in sides
        for part in (
            0 if is_dense else [*end.shape],
            end.stride,
            end.distance,
            data_type(end.dtype),
        )
    ]
    precision = data_type(dtypes.complex_of(call.source.dtype))
    rank = len(call.points)
    size = cufft.xt_make_plan_many(plan, rank, [*call.points], *ends, call.batch, precision)
    cufft.set_stream(plan, linker.handles.stream)
    if size:
        linker.call("cufftSetWorkArea", plan, linker.workspace(size))
    direction = _INVERSE if call.inverse else _FORWARD
    for shifts in call.shifts:
        pointers = (end.pointer.moved(by) for end, by in zip(sides, shifts, strict=True))
        linker.call("cufftXtExec", plan, *pointers, direction)


def _add_callback(plan: int, call: Fourier, linker: Linker) -> None:
    linker.assembler.keep(code := linker.kernels.compiler.linkable(scaling_callback(call)))
    kinds, is_single = cufft.XtCallbackType, dtypes.name_of(call.target.dtype) == "complex64"
    kind = kinds.ST_COMPLEX if is_single else kinds.ST_COMPLEX_DOUBLE
    cufft.xt_set_jit_callback(plan, ctypes.addressof(_CALLBACK), code, len(code), kind, [0])
