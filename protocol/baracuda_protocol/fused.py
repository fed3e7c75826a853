"""Several ops as one, which is what fusing makes of them. Users never send it."""

from collections.abc import Sequence
from typing import NamedTuple

from baracuda_protocol.attention import ScaledDotProductAttention
from baracuda_protocol.blas import Linear
from baracuda_protocol.dtypes import DType, packing_of
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request


class Argument(NamedTuple):
    source: str | int
    """The field that holds a tensor or a number, or the index of an earlier step."""
    dtype: DType
    """What it is rounded to before the function sees it."""


class Step(NamedTuple):
    """One scalar function. Its result is rounded to `dtype`, as if it had been stored."""

    function: str
    arguments: tuple[Argument, ...]
    dtype: DType


class Fused(Request):
    """Steps over tensors that all have the shape of `value`, which the last step gives.

    With no `reader` that value is the result. A reader is a reduction or a norm that takes it as
    its `input`, and whose other tensors have their indices in `tensors()` as their handles.
    """

    def __init__(
        self,
        operands: dict[str, Operand | complex],
        steps: Sequence[Step],
        value: Layout,
        reader: Request | None = None,
    ) -> None:
        vars(self).update(operands)
        self.numbers = [name for name, one in operands.items() if not isinstance(one, Operand)]
        self.steps = tuple(steps)
        self.value = value
        self.reader = reader

    def scalar_names(self) -> list[str]:
        return self.numbers

    def infer(self) -> Sequence[Layout]:
        return [self.value] if self.reader is None else self.reader.infer()


class FusedWrite(Fused):
    """Stores the value in its first tensor, converting it to that dtype."""

    in_place = True

    def infer(self) -> Sequence[Layout]:
        return [self.tensors()[0].layout]


class FusedLinear(Request):
    """A `linear` or a `gguf_linear` of one row, with no rounding to halves before the result.

    With `norm_weight` the input first passes through `rms_norm`. With `gate_weight`, which lies as
    `weight` does, the result is the `swiglu` of the two products.
    """

    def __init__(
        self,
        input: Operand,
        weight: Operand,
        bias: Operand | None = None,
        *,
        norm_weight: Operand | None = None,
        eps: float = 0.0,
        gate_weight: Operand | None = None,
    ) -> None:
        self.input, self.weight, self.bias = input, weight, bias
        self.norm_weight, self.eps, self.gate_weight = norm_weight, eps, gate_weight

    def op_name(self) -> str:  # type: ignore[override]
        parts = {
            "rms_norm": self.norm_weight,
            "gguf_linear" if packing_of(self.weight.dtype) else "linear": self.weight,
            "bias": self.bias,
            "swiglu": self.gate_weight,
        }
        return "+".join(name for name, tensor in parts.items() if tensor is not None)

    def infer(self) -> Sequence[Layout]:
        return [Layout.dense((*self.input.shape[:-1], self.weight.shape[0]), self.input.dtype)]


class SiblingLinears(Request):
    """Layers with the same input and activation. Each has a result."""

    def __init__(self, layers: Sequence[Linear]) -> None:
        self.input, self.activation, self.count = layers[0].input, layers[0].activation, len(layers)
        for i, layer in enumerate(layers):
            vars(self).update({f"weight{i}": layer.weight, f"bias{i}": layer.bias})

    def layers(self) -> list[Linear]:
        pairs = ((vars(self)[f"weight{i}"], vars(self)[f"bias{i}"]) for i in range(self.count))
        return [Linear(self.input, *pair, activation=self.activation) for pair in pairs]

    def op_name(self) -> str:  # type: ignore[override]
        return "+".join(["linear"] * self.count)

    def infer(self) -> Sequence[Layout]:
        return [layer.infer()[0] for layer in self.layers()]


class FusedAttention(ScaledDotProductAttention):
    """Stores its output with the heads inside the queries, which is how a model joins them."""

    @classmethod
    def op_name(cls) -> str:
        return ScaledDotProductAttention.op_name()

    def infer(self) -> Sequence[Layout]:
        (output,) = super().infer()
        return [Layout.dense(output.swap(-3, -2).shape, output.dtype)]
