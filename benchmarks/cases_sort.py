"""The rows of the ops that sort, select and search."""

from collections.abc import Sequence

import torch

from baracuda_actor import ops
from benchmarks.case import BOTH, Case, Inputs, normal, twins

LONG, SHORT = (64, 131072), (65536, 1024)
FLOAT32 = (torch.float32,)


def ordering(
    name: str,
    op: str,
    shape: tuple[int, ...],
    dtypes: Sequence[torch.dtype] = FLOAT32,
    speedup: float = 0.95,
    *,
    compiles: bool = False,
    **options: int,
) -> Case:
    ours, peer = twins(op, **options)
    return Case(name, normal(shape), ours, peer, dtypes, speedup=speedup, compiles=compiles)


def sorted_and_sought(sequence: tuple[int, ...], sought: tuple[int, ...]) -> Inputs:
    def inputs(dtype: torch.dtype) -> Sequence[torch.Tensor]:
        rows, values = normal(sequence, sought)(dtype)
        return [rows.sort().values, values]

    return inputs


def sparsemax(x: torch.Tensor) -> torch.Tensor:
    """PyTorch has none, so this is the usual way, by sorting."""
    sums = x.sort(descending=True).values.cumsum(-1, dtype=torch.float32)
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - ((sums - 1) / counts).amax(-1, keepdim=True)).clamp(min=0).to(x.dtype)


CASES = [
    ordering("`topk`, 50 of 64 x 131072", "topk", LONG, BOTH, 4, k=50),
    ordering("`topk`, 8 of 65536 x 1024", "topk", SHORT, BOTH, 10, k=8),
    ordering("`topk`, 2048 of 64 x 131072", "topk", LONG, k=2048),
    ordering("`sort`, 64 x 131072", "sort", LONG, BOTH, 1.2),
    ordering("`sort`, 65536 x 1024", "sort", SHORT, BOTH, 1.2),
    ordering("`sort`, 1048576 x 32", "sort", (2**20, 32), compiles=True),
    ordering("`sort` of one row of 16777216", "sort", (2**24,)),
    ordering("`sort` of the columns of 1024 x 32768", "sort", (1024, 32768), dim=0),
    Case(
        "`searchsorted`, 16777216 values among 1048576",
        sorted_and_sought((2**20,), (2**24,)),
        *twins("searchsorted"),
        dtypes=FLOAT32,
    ),
    Case(
        "`histc`, 100 bins of 65536 x 1024",
        normal(SHORT),
        *twins("histc", min=-4, max=4),
        dtypes=FLOAT32,
        compiles=False,
    ),
    Case("`sparsemax`, 65536 x 1024", normal(SHORT), ops.sparsemax, sparsemax),
    Case("`sparsemax`, 64 x 131072", normal(LONG), ops.sparsemax, sparsemax),
]
