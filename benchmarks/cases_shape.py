"""Rows for the ops that join, move and select elements."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from baracuda_actor import ops
from benchmarks.case import BOTH, WIDE, Case, normal, twins

ROWS, COLUMNS = WIDE


def _joining(op: str, dim: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    ours, peer = twins(op, dim=dim)
    return lambda *tensors: ours(tensors), lambda *tensors: peer(tensors)


def _lower_and_result(x: torch.Tensor) -> int:
    """The zeros above the diagonal need not be read."""
    return x.nbytes * 3 // 2


CASES = [
    Case("`cat` of rows", normal(*[(ROWS // 2, COLUMNS)] * 2), *_joining("cat", 0), BOTH, 0.8),
    Case("`cat` of columns", normal(*[(ROWS, COLUMNS // 2)] * 2), *_joining("cat", 1), BOTH, 0.8),
    Case("`cat` of odd widths", normal((ROWS, 4095), (ROWS, 4097)), *_joining("cat", 1)),
    Case("`stack` of 64", normal(*[(ROWS // 64, COLUMNS)] * 64), *_joining("stack", 0)),
    Case("`flip` of columns", normal(WIDE), *twins("flip", dims=(1,))),
    Case("`pad` by 3 and 4", normal(WIDE), *twins("pad", pad=(3, 4, 3, 4))),
    Case("`tril`", normal((16384, 16384)), *twins("tril"), moved=_lower_and_result),
    Case(
        "`repeat`",
        normal((ROWS // 2, COLUMNS // 2)),
        partial(ops.repeat, repeats=(2, 2)),
        lambda x: x.repeat(2, 2),
    ),
]
