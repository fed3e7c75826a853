"""Ops that draw random numbers. `docs/random.md` specifies the bits that each one uses."""

import math
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import PlainValidator

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Int, Ints, PerCall, Value
from baracuda_protocol.index import refuse_options
from baracuda_protocol.layout import Layout, Shape, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, naming

MAX_TOKENS = 2**30


def _word(value: Any) -> Any:
    """Unsigned integers are kept as the signed ones with the same bits."""
    if value is None or isinstance(value, Operand):
        return value
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ValueError(f"expected an integer, a tensor or None, not {type(value).__name__}")
    if not -(2**63) <= int(value) < 2**64:
        raise ValueError("the integer does not fit in 64 bits")
    return (int(value) + 2**63) % 2**64 - 2**63


Seed: TypeAlias = Annotated[Any, PlainValidator(_word), PerCall]


class Random(Request):
    """Its numbers depend only on `seed`, `draw` and their places in the result.

    Each op declares those two fields itself, so that its input stays its first tensor.
    """

    family = "random"
    seed: Any
    draw: Any

    def check_seed(self) -> None:
        if self.seed is None and self.draw is not None:
            raise InvalidRequestError("draw needs a seed")
        for name in ("seed", "draw"):
            if isinstance(value := getattr(self, name), Operand):
                dtypes.require(value.dtype, dtypes.INDICES, name)
                if value.ndim:
                    raise InvalidRequestError(f"{name} must be 0-d, not of shape {value.shape}")

    def seeded(self, draw: Operand | int = 0) -> Self:
        """With a new seed if it has none, and this draw if it has none. Only then can it run."""
        with naming(self):
            self.check_seed()
        twin = self.over(self.tensors())
        if self.seed is None:
            vars(twin)["seed"] = int.from_bytes(os.urandom(8), signed=True)
        if self.draw is None:
            vars(twin)["draw"] = draw
        return twin


@message
class _Drawn(Random):
    size: Ints
    _: KW_ONLY
    dtype: DTypeField | None = None
    seed: Seed = None
    draw: Seed = None

    def infer(self) -> Sequence[Layout]:
        self.check_seed()
        dtype = dtypes.named("float32") if self.dtype is None else self.dtype
        dtypes.require(dtype, FLOATS | COMPLEX, "dtype")
        return [Layout.dense(self.size, dtype)]


class Rand(_Drawn):
    """Values uniform in [0, 1). One `seed` gives the same bits on every backend."""


class Randn(_Drawn):
    """Normal values of mean 0 and variance 1. For one `seed`, backends differ only by rounding."""


@message
class Bernoulli(Random):
    """1 with the probability in each element of `input`, and otherwise 0."""

    input: Operand
    _: KW_ONLY
    seed: Seed = None
    draw: Seed = None

    def infer(self) -> Sequence[Layout]:
        self.check_seed()
        dtypes.require(self.input.dtype, FLOATS, "input")
        return [Layout.dense(self.input.shape, self.input.dtype)]

    def data_error(self, status: int) -> InvalidRequestError:
        return InvalidRequestError("bernoulli: a probability is not between 0 and 1")


@message
class Dropout(Random):
    """Multiplies each element by 0 with probability `p`, and otherwise by `1 / (1 - p)`. If `p` is
    0 or `training` is false, it gives `input` itself.
    """

    input: Operand
    p: float = 0.5
    training: bool = True
    inplace: bool = False
    _: KW_ONLY
    seed: Seed = None
    draw: Seed = None

    def scale(self) -> float:
        return 1 / (1 - self.p) if self.p < 1 else 0.0

    def views(self) -> Sequence[Layout] | None:
        self.infer()
        return None if self.training and self.p else [self.input.layout]

    def infer(self) -> Sequence[Layout]:
        self.check_seed()
        refuse_options(self, inplace=False)
        dtypes.require(self.input.dtype, FLOATS, "input")
        if not 0 <= self.p <= 1:
            raise InvalidRequestError(f"p must be between 0 and 1, not {self.p}")
        return [Layout.dense(self.input.shape, self.input.dtype)]


def _check_settings(request: Request, rows: Shape, *names: str) -> None:
    """Each is a real number, or a tensor that broadcasts to `rows`."""
    for name in names:
        if isinstance(value := getattr(request, name), complex):
            raise InvalidRequestError(f"{name} must be real")
        if isinstance(value, Operand):
            dtypes.require(value.dtype, FLOATS | dtypes.INTEGERS, name)
            pairs = zip(reversed(value.shape), reversed(rows), strict=False)
            if value.ndim > len(rows) or any(own not in (1, size) for own, size in pairs):
                raise InvalidRequestError(f"{name} of shape {value.shape} does not fit {rows}")


def _check_range(request: Request, name: str, low: float, high: float, wanted: str) -> None:
    value = getattr(request, name)
    if isinstance(value, int | float) and not low <= value <= high:
        raise InvalidRequestError(f"{request.op_name()}: {name} must be {wanted}, not {value}")


_FLOAT32 = np.finfo(np.float32)
_TINY, _HUGE = float(_FLOAT32.tiny), float(_FLOAT32.max)


def _check_logits(logits: Operand) -> None:
    dtypes.require(logits.dtype, FLOATS, "logits")
    if not logits.ndim:
        raise InvalidRequestError("logits must have a dimension of tokens")


def _check_tokens(count: int) -> None:
    if not 0 < count <= MAX_TOKENS:
        raise InvalidRequestError(f"a row must have 1 to {MAX_TOKENS:,} logits, not {count:,}")


@message
class GumbelSoftmax(Random):
    """The softmax along `dim` of `logits` plus Gumbel noise, over `tau`. With `hard`, 1 where that
    is largest and 0 elsewhere. As in PyTorch, `eps` has no effect.
    """

    family = "norm"
    logits: Operand
    tau: Value = 1
    hard: bool = False
    eps: float = 1e-10
    dim: Int = -1
    _: KW_ONLY
    seed: Seed = None
    draw: Seed = None

    def axis(self) -> int:
        return resolve_dim(self.dim, self.logits.ndim)

    def infer(self) -> Sequence[Layout]:
        self.check_seed()
        dtypes.require(self.logits.dtype, FLOATS, "logits")
        _check_settings(self, (), "tau")
        length = (self.logits.shape or (1,))[self.axis()]
        if self.hard and length:
            _check_tokens(length)
        return [Layout.dense(self.logits.shape, self.logits.dtype)]

    def check_scalars(self) -> None:
        _check_range(self, "tau", _TINY, _HUGE, "positive and finite")


@message
class SampleTokens(Random):
    """One int64 token for each row, drawn from the softmax of `logits / temperature`.

    Only the `top_k` largest logits take part, unless that is 0 or None. Of those, a token stays if
    the more probable ones sum to less than `top_p`, or if there are none. A temperature of 0 gives
    the first largest. `temperature` and `top_p` may be tensors, with a value for each row.
    """

    logits: Operand
    temperature: Value = 1.0
    top_k: Int | None = None
    top_p: Value = 1.0
    seed: Seed = None
    _: KW_ONLY
    draw: Seed = None

    def kept(self) -> int:
        return min(self.top_k or MAX_TOKENS, self.logits.shape[-1])

    def infer(self) -> Sequence[Layout]:
        self.check_seed()
        _check_logits(self.logits)
        _check_tokens(self.logits.shape[-1])
        _check_settings(self, self.logits.shape[:-1], "temperature", "top_p")
        if self.top_k is not None and self.top_k < 0:
            raise InvalidRequestError(f"top_k must be 0 or more, not {self.top_k}")
        return [Layout.dense(self.logits.shape[:-1], dtypes.named("int64"))]

    def check_scalars(self) -> None:
        _check_range(self, "temperature", 0, _HUGE, "0 or more, and finite")
        _check_range(self, "top_p", 0, 1, "between 0 and 1")

    def data_error(self, status: int) -> InvalidRequestError:
        """The status counts rows from 1, and is negative if a setting is at fault."""
        logits = "NaN or +inf among its logits, or only -inf"
        cause = logits if status > 0 else "a temperature or top_p that is out of range"
        return InvalidRequestError(f"sample_tokens: row {abs(status) - 1} has {cause}")


@message
class ApplyTokenPenalty(Request):
    """Where `counts` is positive, divides a positive logit by `repetition` and multiplies any other
    by it, and then takes off `frequency * count + presence`. Each of the three may be a tensor,
    with a value for each row.
    """

    family = "random"
    logits: Operand
    counts: Operand
    repetition: Value = 1.0
    frequency: Value = 0.0
    presence: Value = 0.0

    def infer(self) -> Sequence[Layout]:
        _check_logits(self.logits)
        _check_settings(self, self.logits.shape, "counts")
        _check_settings(self, self.logits.shape[:-1], "repetition", "frequency", "presence")
        return [Layout.dense(self.logits.shape, self.logits.dtype)]

    def check_scalars(self) -> None:
        _check_range(self, "repetition", _TINY, math.inf, "positive")
