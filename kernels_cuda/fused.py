"""Plans fused ops: the steps become one functor, which a skeleton reads through."""

import hashlib
from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.fused import Argument, Fused, Step
from baracuda_protocol.norm import RowNorm
from baracuda_protocol.operand import Operand
from baracuda_protocol.reduce import Reduction
from kernels_cuda.elementwise import functor_of
from kernels_cuda.kernel import template
from kernels_cuda.map import map_source
from kernels_cuda.norm import normalize
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.reduce import reduce
from kernels_cuda.source import Source

_NAMED_STEPS = 6
_SELECTING = frozenset(
    {"Identity", "Assign", "Neg", "Abs", "Relu", "Where", "MaskedFill", "Copysign"}
)
_SELECTING |= {"Maximum", "Minimum", "Fmax", "Fmin", "Clamp"}
"""Functions that give 0 or an argument, up to its sign, which needs no more rounding."""


@planner.register
def _fused(request: Fused, builder: Builder) -> None:
    (out, *_), steps, reader = builder.results, request.steps, request.reader
    if reader is None:
        map_source(builder, out, _source_of(request, steps, builder), steps[-1].dtype)
        return
    assert isinstance(reader, Reduction | RowNorm)
    dtype = reader.read_dtype()
    handover = Step("Identity", (Argument(len(steps) - 1, dtype),), dtype)
    source = _source_of(request, (*steps, handover), builder)
    if isinstance(reader, Reduction):
        reduce(reader, builder, source)
    else:
        normalize(reader, builder, source)


def _source_of(request: Fused, steps: Sequence[Step], builder: Builder) -> Source:
    fields = {
        source: dtype
        for step in steps
        for source, dtype in step.arguments
        if isinstance(source, str)
    }
    inputs = {name: _input(request, name, dtype, builder) for name, dtype in fields.items()}
    body = _body(steps, {name: one.dtype for name, one in inputs.items()})
    # Kernels can share a program, where one name must mean one text.
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    name = "_".join(["Fused", *(step.function for step in request.steps[:_NAMED_STEPS]), digest])
    preamble = f"struct {name} {{\n{body}\n}};\n"
    return Source.of(name, [*inputs.values()], request.value.shape, "elementwise.cuh", preamble)


def _input(request: Fused, name: str, dtype: DType, builder: Builder) -> Buffer | Constant:
    """A tensor keeps its own dtype, since its readers may want different ones."""
    value = getattr(request, name)
    return builder.tensor(value) if isinstance(value, Operand) else builder.scalar(name, dtype)


def _body(steps: Sequence[Step], fields: dict[str, DType]) -> str:
    """The call operator. Like any functor's, it leaves the last rounding to the skeleton."""
    variables: dict[str | int, tuple[str, DType]] = {
        name: (f"in{number}", dtype) for number, (name, dtype) in enumerate(fields.items())
    }
    parameters = (f"{template('Wide', dtype)} {name}" for name, dtype in variables.values())
    lines = [f"    auto operator()({', '.join(parameters)}) const {{"]
    for number, step in enumerate(steps[:-1]):
        value = _rounded(_call(step, variables), _rounding_of(step))
        lines.append(f"        auto step{number} = {value};")
        variables[number] = f"step{number}", step.dtype
    return "\n".join([*lines, f"        return {_call(steps[-1], variables)};", "    }"])


def _call(step: Step, variables: dict[str | int, tuple[str, DType]]) -> str:
    arguments = []
    for source, wanted in step.arguments:
        name, held = variables[source]
        arguments.append(name if wanted in (held, dtypes.widened(held)) else _rounded(name, wanted))
    return f"{functor_of(step.function, step.dtype)}{{}}({', '.join(arguments)})"


def _rounding_of(step: Step) -> DType:
    fits = all(dtype in (step.dtype, dtypes.named("bool")) for _, dtype in step.arguments)
    return dtypes.widened(step.dtype) if fits and step.function in _SELECTING else step.dtype


def _rounded(value: str, dtype: DType) -> str:
    return f"{template('widen', dtype)}({value})"
