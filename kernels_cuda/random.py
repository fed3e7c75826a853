"""Plans the ops that draw a random number for each element."""

import math
from collections.abc import Sequence

import numpy as np

from baracuda_protocol import Bernoulli, Dropout, Rand, Randn, dtypes
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.random import Random
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.map import dense
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Rounded, Source, input_of

HEADER = "random.cuh"
THREADS = 256
PACKS = 2
"""For each thread, as in `Draws`."""


def stream_of(request: Random, builder: Builder) -> list[Rounded | Constant]:
    return [input_of(request, builder, name, dtypes.named("int64")) for name in ("seed", "draw")]


def uniform_scratch(request: Random, builder: Builder, shape: Shape) -> Buffer:
    """The float32 values that `rand` would make of the request's stream."""
    out = builder.scratch(shape, "float32")
    _draw(request, builder, "Uniform", [0], out=out)
    return out


@planner.register
def _rand(request: Rand, builder: Builder) -> None:
    _draw(request, builder, "Uniform", [0])


@planner.register
def _randn(request: Randn, builder: Builder) -> None:
    is_complex = dtypes.name_of(builder.results[0].dtype) in dtypes.COMPLEX
    _draw(request, builder, "Normal", [0.5 if is_complex else 1.0])


@planner.register
def _bernoulli(request: Bernoulli, builder: Builder) -> None:
    _draw(request, builder, "Bernoulli", [builder.status()], request.input)


@planner.register
def _dropout(request: Dropout, builder: Builder) -> None:
    threshold = math.ceil(np.float32(request.p) * 2**24)
    _draw(request, builder, "Dropout", [threshold, request.scale()], request.input)


def _as_reals(out: Buffer) -> Layout:
    part = dtypes.real_of(out.dtype)
    return Layout.dense((out.layout.nbytes // part.itemsize,), part)


def _draw(
    request: Random,
    builder: Builder,
    action: str,
    members: Sequence[Word],
    input: Operand | None = None,
    out: Buffer | None = None,
) -> None:
    out = out or builder.results[0]
    reals, source = _as_reals(out), dense(builder, builder.tensor(input)).pointer if input else 0
    stream, operands = Source.of("OpenStream", stream_of(request, builder), (1,), HEADER).spelled(1)
    width = 8 if reals.dtype.itemsize == 2 else 4
    builder.launch(
        [HEADER],
        template("Draws", action, reals.dtype, stream),
        [reals.size, source, out.pointer, *operands, *members],
        blocks=ceil_div(reals.size, THREADS * PACKS * width),
        threads=THREADS,
    )
