"""The cases of the reduce and scan families."""

from typing import Any

from benchmarks.case import BOTH, WIDE, Case, normal, twins


def along(op: str, shape: tuple[int, ...], dim: int | None, **more: Any) -> Case:
    where = "all" if dim is None else "rows" if dim else "columns"
    name = f"`{op}` of {where}, {' x '.join(map(str, shape))}"
    return Case(name, normal(shape), *twins(op, dim=dim), **more)


def running_sum(shape: tuple[int, ...], dim: int, **more: Any) -> Case:
    """PyTorch rounds a running sum of halves as it goes, so float32 gives the reference."""
    return along("cumsum", shape, dim, reference=lambda x: x.float().cumsum(dim), **more)


CASES = [
    *(
        along(op, WIDE, dim, dtypes=BOTH, share=0.9)
        for op in ("sum", "var", "argmax")
        for dim in (1, 0)
    ),
    along("sum", (32768, 8191), 1),
    along("sum", (2**22, 64), 1),
    along("sum", (8, 2**25), 1),
    along("logsumexp", WIDE, 1),
    running_sum(WIDE, 1, dtypes=BOTH, share=0.8),
    running_sum((2**20, 256), 1),
    running_sum((8, 2**23), 1),
    running_sum(WIDE, 0),
]
