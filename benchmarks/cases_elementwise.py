"""Rows for the map skeleton: arithmetic, casts, activations, and views that are awkward to read."""

import operator
from functools import partial

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from benchmarks.case import BOTH, WIDE, Case, normal, twins

ROWS, COLUMNS = WIDE


def _cast(source: torch.dtype, name: str) -> Case:
    ours, peer = partial(ops.cast, dtype=name), partial(torch.Tensor.to, dtype=getattr(torch, name))
    return Case(f"`cast` to {name}", normal(WIDE), ours, peer, (source,), 0.9)


def _add_shifted(x, y):
    """The first starts one element past an aligned address, and the second does not."""
    return x[1:] + y[:-1]


def _double_every_other(x):
    return x[:, ::2] * 2


CASES = [
    Case("`add`", normal(WIDE, WIDE), *twins("add"), BOTH, 0.9),
    Case("`add` of a row", normal(WIDE, (COLUMNS,)), *twins("add"), BOTH, 0.9),
    Case("`mul` by a column", normal(WIDE, (ROWS, 1)), operator.mul, operator.mul, BOTH, 0.9),
    _cast(torch.bfloat16, "float32"),
    _cast(torch.float32, "bfloat16"),
    *(Case(f"`{op}`", normal(WIDE), *twins(op), BOTH, 0.8) for op in ("exp", "silu", "gelu")),
    Case("`tanh`", normal(WIDE), ops.tanh, torch.tanh, BOTH, 0.8),
    Case("`swiglu`", normal(WIDE, WIDE), ops.swiglu, lambda x, gate: x * F.silu(gate)),
    Case(
        "`add` of an unaligned view",
        normal(*[(ROWS * COLUMNS + 1,)] * 2),
        _add_shifted,
        _add_shifted,
    ),
    # Memory moves in sectors, so it is right that the skipped elements count as read.
    Case("`mul` of every other column", normal(WIDE), _double_every_other, _double_every_other),
]
