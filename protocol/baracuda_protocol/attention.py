"""Attention."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from baracuda_protocol import dtypes
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import IntOrInts
from baracuda_protocol.layout import Layout, Shape, broadcast_shapes
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, message, require_tensor, shared_dtype

MAX_LENGTH = 2**29
"""The most queries or keys in a sequence, so that sums of positions fit in 32 bits."""

_T = TypeVar("_T")


class AttentionResult(NamedTuple, Generic[_T]):
    output: _T
    lse: _T


@message
class Attending(MultiResult):
    """What attention and its backward have in common."""

    family = "attention"
    query: Operand
    key: Operand
    value: Operand
    attn_mask: Operand | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    _: KW_ONLY
    scale: float | None = None
    enable_gqa: bool = False
    causal_align: Literal["top_left", "bottom_right"] = "top_left"
    kv_lengths: Operand | None = None
    alibi_slopes: Operand | None = None
    window: IntOrInts | None = None

    def group_of(self, tensor: Operand) -> int:
        """How many query heads share each head of the key or the value."""
        if not self.enable_gqa:
            return 1
        if min(self.query.ndim, tensor.ndim) < 3:
            raise InvalidRequestError("enable_gqa needs a dimension of heads")
        heads, shared = self.query.shape[-3], tensor.shape[-3]
        if heads != shared and (min(heads, shared) == 0 or heads % shared):
            raise InvalidRequestError(f"{heads} query heads cannot share {shared} heads evenly")
        return heads // shared if shared else 1

    def batch_shape(self) -> Shape:
        shapes = [self.query.shape[:-2]]
        for tensor in (self.key, self.value):
            grouped = self.group_of(tensor) > 1
            shapes.append((*tensor.shape[:-3], 1) if grouped else tensor.shape[:-2])
        return broadcast_shapes(*shapes)

    def score_scale(self) -> float:
        return max(self.query.shape[-1], 1) ** -0.5 if self.scale is None else self.scale

    def reach(self) -> tuple[int, int]:
        """How many keys before and after its own position a query sees."""
        window = (MAX_LENGTH, MAX_LENGTH) if self.window is None else self.window
        sides = (window - 1, window - 1) if isinstance(window, int) else window
        if len(sides) != 2 or min(sides) < 0:
            raise InvalidRequestError(f"window={window} is neither a size nor (left, right)")
        return min(sides[0], MAX_LENGTH), 0 if self.is_causal else min(sides[1], MAX_LENGTH)

    def output_and_lse(self) -> list[Layout]:
        dtype = shared_dtype(dtypes.FLOATS, query=self.query, key=self.key, value=self.value)
        self._check_sizes()
        rows = (*self.batch_shape(), self.query.shape[-2])
        self._check_options(rows)
        output = Layout.dense((*rows, self.value.shape[-1]), dtype)
        return [output, Layout.dense(rows, dtypes.widened(dtype))]

    def _check_sizes(self) -> None:
        query, key, value = self.query.shape, self.key.shape, self.value.shape
        if min(map(len, (query, key, value))) < 2 or query[-1] != key[-1] or key[-2] != value[-2]:
            raise InvalidRequestError(f"query {query}, key {key} and value {value} do not fit")
        if max(query[-2], key[-2]) > MAX_LENGTH:
            raise InvalidRequestError("a sequence is longer than 2**29")

    def _check_options(self, rows: Shape) -> None:
        if self.dropout_p:
            raise InvalidRequestError("dropout_p is not supported, other than 0")
        self.reach()
        if self.attn_mask is not None:
            allowed = frozenset({"bool", "float32", dtypes.name_of(self.query.dtype)})
            dtypes.require(self.attn_mask.dtype, allowed, "attn_mask")
            self.attn_mask.layout.broadcast_to((*rows, self.key.shape[-2]))
        require_tensor("kv_lengths", self.kv_lengths, dtypes.INDICES, rows[:-1][:1])
        require_tensor("alibi_slopes", self.alibi_slopes, dtypes.FLOATS, rows[:-1][-1:])

    def checks_data(self) -> bool:
        return self.kv_lengths is not None

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the length at fault, which cannot be 0."""
        return IndexOutOfRangeError(
            f"{self.op_name()}: kv_lengths holds {status}, but there are {self.key.shape[-2]} keys"
        )


@message
class ScaledDotProductAttention(Attending):
    """`softmax(scale * query @ key.mT + attn_mask) @ value`. A row that sees no key gives zeros.

    Query `i` stands at position `i` among the keys. With `causal_align="bottom_right"`, the last
    query stands at the last key instead. From its position `p`, a query sees key `j` if:

    - `is_causal`: `j <= p`;
    - `window=w`: `abs(j - p) < w`; `window=(left, right)`: `p - left <= j <= p + right`;
    - `kv_lengths`, one for each index of the first dimension: `j` is below that length.

    `alibi_slopes`, one for each head, adds `slope * (j - p)` to the scores. `return_lse` gives
    `(output, lse)`, with the log-sum-exp of each row's scores.
    """

    _: KW_ONLY
    return_lse: bool = False

    def infer(self) -> Sequence[Layout]:
        return self.output_and_lse()[: 1 + self.return_lse]

    def pack(self, results: Sequence[Any]) -> Any:
        return AttentionResult(*results) if self.return_lse else results[0]


@message
class AttentionBackward(Attending):
    """Those of the query, the key and the value, from attention's results and their gradients.

    Each has a matrix for every head of the output, so what is shared is still to be summed.
    """

    _: KW_ONLY
    output: Operand
    lse: Operand
    grad: Operand
    grad_lse: Operand | None = None

    def infer(self) -> Sequence[Layout]:
        output, lse = self.output_and_lse()
        for name, like in {"output": output, "grad": output, "lse": lse, "grad_lse": lse}.items():
            require_tensor(name, vars(self)[name], frozenset({like.dtype.name}), like.shape)
        batch, tensors = self.batch_shape(), (self.query, self.key, self.value)
        return [Layout.dense((*batch, *x.shape[-2:]), x.dtype) for x in tensors]
