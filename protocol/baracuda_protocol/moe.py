"""A linear layer whose weights are chosen for each token."""

from collections.abc import Sequence
from math import prod

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, INDICES
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.gguf import MAX_INTEGER_ROWS
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, require_tensor, shared_dtype

MAX_EXPERTS = 8192
"""One block counts the tokens of each, in its shared memory."""
MAX_SLOTS = 2**30


@message
class MoeLinear(Request):
    """`input @ experts[id].T` for each of a token's `expert_ids`, summed with any `weights`.

    `experts` is `[count, out, in]`, dense or packed, and `expert_ids` and `weights` are `[..., k]`.
    `input` is `[..., in]`, or `[..., k, in]` with a row for each id. The result is `[..., k, out]`,
    or `[..., out]` with weights. See [mixtures of experts](models.md#mixtures-of-experts).
    """

    family = "blas"
    needs_handle = False
    input: Operand
    experts: Operand
    expert_ids: Operand
    weights: Operand | None = None

    def experts_shape(self) -> Shape:
        packing = dtypes.packing_of(self.experts.dtype)
        return (*self.experts.shape, packing.columns) if packing else self.experts.shape

    def slots_per_row(self) -> int:
        """A slot is one of `expert_ids`. So many neighbours share a row of the input."""
        return self.expert_ids.shape[-1] if self.input.ndim == self.expert_ids.ndim else 1

    def has_few_tokens(self) -> bool:
        """Whether packed experts get them in 8 bits, as `gguf_linear` would."""
        return prod(self.expert_ids.shape[:-1]) <= MAX_INTEGER_ROWS

    def infer(self) -> Sequence[Layout]:
        dense = None if dtypes.packing_of(self.experts.dtype) else self.experts
        dtype = shared_dtype(FLOATS, input=self.input, experts=dense)
        shape, slots = self.experts_shape(), self.expert_ids.shape
        if len(shape) != 3 or not 0 < shape[0] <= MAX_EXPERTS:
            raise InvalidRequestError(
                f"experts of shape {shape} are not a stack of 1 to {MAX_EXPERTS:,} matrices"
            )
        self._check_slots()
        _, outputs, inputs = shape
        if self.input.shape not in (shapes := [(*slots[:-1], inputs), (*slots, inputs)]):
            raise InvalidRequestError(
                f"input has shape {self.input.shape}, but experts of shape {shape} and expert_ids "
                f"of shape {slots} need {shapes[0]} or {shapes[1]}"
            )
        Layout.dense((*slots, outputs), dtype).checked()
        return [Layout.dense((*(slots if self.weights is None else slots[:-1]), outputs), dtype)]

    def _check_slots(self) -> None:
        ids = self.expert_ids
        dtypes.require(ids.dtype, INDICES, "expert_ids")
        if not ids.ndim or ids.layout.size > MAX_SLOTS:
            raise InvalidRequestError(
                f"expert_ids has shape {ids.shape}, but needs a dimension and at most 2**30 ids"
            )
        require_tensor("weights", self.weights, FLOATS, ids.shape)

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the id at fault, which cannot be 0."""
        count = self.experts.shape[0]
        return IndexOutOfRangeError(f"moe_linear: id {status} is outside the {count} experts")
