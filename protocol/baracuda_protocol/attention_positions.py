"""The ops that tell attention where its tokens stand."""

import math
from collections.abc import Sequence
from typing import Literal

from baracuda_protocol import dtypes
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, require_shape, shared_dtype

USUAL_BASE = 10000.0


@message
class Rope(Request):
    """Turns pair `i` of each head's `D` features by the angle `position * base ** (-2 * i / D)`.

    The pair is features `i` and `i + D // 2`, or `2 * i` and `2 * i + 1` if `"adjacent"`.
    `layout` names the dimensions: batch, heads, `S` tokens and features, or for `"thd"` the tokens
    of one sequence or of several end to end. `positions` is `(S,)` or `(B, S)`, and by default
    counts from 0. Tables `cos` and `sin` replace the angles. They are `(rows, D // 2)`, with a row
    for each position, or without `positions` they may be `(B, S, D // 2)`.
    """

    family = "attention"
    input: Operand
    positions: Operand | None = None
    base: float = USUAL_BASE
    cos: Operand | None = None
    sin: Operand | None = None
    pairing: Literal["half", "adjacent"] = "half"
    layout: Literal["bhsd", "bshd", "thd"] = "bhsd"

    def as_bhsd(self, layout: Layout) -> Layout:
        """The input's layout, or the result's, with its dimensions in that order."""
        if self.layout == "bhsd":
            return layout
        return (layout.insert(0) if self.layout == "thd" else layout).swap(1, 2)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.FLOATS, "input")
        if self.input.ndim != len(self.layout):
            raise InvalidRequestError(f"shape {self.input.shape} is not of layout {self.layout!r}")
        sequences, _, tokens, depth = self.as_bhsd(self.input.layout).shape
        if depth % 2:
            raise InvalidRequestError(f"{depth} features do not make pairs")
        if not 0 < self.base < math.inf:
            raise InvalidRequestError(f"base={self.base} is not a positive number")
        if self.positions is not None:
            dtypes.require(self.positions.dtype, dtypes.INDICES, "positions")
            if self.positions.shape not in ((tokens,), (1, tokens), (sequences, tokens)):
                raise InvalidRequestError(
                    f"positions has shape {self.positions.shape}, not {(tokens,)} or "
                    f"{(sequences, tokens)}"
                )
        if self.cos is not None or self.sin is not None:
            self._check_tables(sequences, tokens, depth // 2)
        return [Layout.dense(self.input.shape, self.input.dtype)]

    def _check_tables(self, sequences: int, tokens: int, pairs: int) -> None:
        if self.cos is None or self.sin is None or self.cos.shape != self.sin.shape:
            raise InvalidRequestError("cos and sin go together, and have one shape")
        if self.base != USUAL_BASE:
            raise InvalidRequestError("base has no effect on given cos and sin")
        shared_dtype(dtypes.FLOATS, cos=self.cos, sin=self.sin)
        shape, is_counted = self.cos.shape, self.positions is None
        if is_counted and shape in ((1, tokens, pairs), (sequences, tokens, pairs)):
            return
        if shape[1:] != (pairs,):
            raise InvalidRequestError(
                f"cos and sin have shape {shape}, not (rows, {pairs}) or, without positions, "
                f"{(sequences, tokens, pairs)}; they have a column for each pair of features"
            )
        if shape[0] < (tokens if is_counted else min(tokens, 1)):
            raise InvalidRequestError(f"cos and sin have only {shape[0]} rows for {tokens} tokens")

    def checks_data(self) -> bool:
        return self.cos is not None and self.positions is not None

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the position at fault, which cannot be 0."""
        rows = 0 if self.cos is None else self.cos.shape[0]
        return IndexOutOfRangeError(f"rope: position {status} is outside the {rows} rows of cos")


@message
class Alibi(Request):
    """`scores[..., h, i, j] + slopes[h] * (j - i)`. The result has the dtype of `scores`."""

    family = "attention"
    scores: Operand
    slopes: Operand

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.scores.dtype, dtypes.FLOATS, "scores")
        dtypes.require(self.slopes.dtype, dtypes.FLOATS, "slopes")
        if self.scores.ndim < 3:
            raise InvalidRequestError(f"scores has shape {self.scores.shape}, with no heads")
        require_shape(self.scores.shape[-3:-2], slopes=self.slopes)
        return [Layout.dense(self.scores.shape, self.scores.dtype)]
