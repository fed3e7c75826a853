"""Launches the kernels that give each small matrix a block, and says which matrices they suit."""

from collections.abc import Sequence

from baracuda_protocol.layout import Shape
from kernels_cuda.calls import Word
from kernels_cuda.geometry import WARP, ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder
from kernels_cuda.solver.matrices import Matrices

MAX_ORDER = 64
MIN_TALL_BATCH = 8
"""Longer columns take one thread long, which pays only where cuSOLVER would loop over many."""
MAX_SHARED = 98 * 1024
_SHARED_UNIT = 512
"""Each size of shared memory loads its kernel anew."""


def is_small(matrices: Matrices) -> bool:
    return max(matrices.sizes) <= MAX_ORDER


def suits_columns(matrices: Matrices, *tiles: Shape) -> bool:
    """For the kernels in which a thread walks down a column of any length."""
    is_worth = is_small(matrices) or matrices.batch_size >= MIN_TALL_BATCH
    return is_worth and _shared(matrices, tiles) <= MAX_SHARED


def panel_of(sides: Matrices) -> Shape:
    return sides.sizes[0], min(sides.sizes[1], WARP)


def _shared(matrices: Matrices, tiles: Sequence[Shape]) -> int:
    size = sum(rows * (columns | 1) for rows, columns in tiles) * matrices.dtype.itemsize
    return ceil_div(size, _SHARED_UNIT) * _SHARED_UNIT


def launch_each(
    builder: Builder, header: str, name: str, matrices: Matrices, words: Sequence[Word], tile: Shape
) -> None:
    threads = WARP if max(matrices.sizes) <= WARP else 2 * WARP
    struct, shared = template(name, matrices.dtype, threads), _shared(matrices, [tile])
    headers = [f"solver/{header}.cuh"]
    builder.launch(
        headers, struct, words, blocks=matrices.batch_size, threads=threads, shared=shared
    )


def launch_panels(
    builder: Builder, header: str, name: str, target: Matrices, words: Sequence[Word], tile: Shape
) -> None:
    """`tile` is that of the factors."""
    struct, shared = template(name, target.dtype), _shared(target, [tile, panel_of(target)])
    blocks, headers = target.batch_size * ceil_div(target.sizes[1], WARP), [f"solver/{header}.cuh"]
    builder.launch(headers, struct, words, blocks=blocks, threads=WARP, shared=shared)
