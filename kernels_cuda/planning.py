"""From a message to its plan."""

from collections.abc import Sequence

from baracuda_protocol import Request
from baracuda_protocol.layout import Layout
from kernels_cuda import (  # noqa: F401 - importing a family registers its planners
    attention,
    attention_backward,
    attention_cache,
    attention_positions,
    blas,
    blas_convolution,
    blas_depthwise,
    blas_scaled,
    blas_vectors,
    counting,
    custom,
    elementwise,
    fft,
    fused,
    gguf,
    index,
    index_backward,
    index_scatter,
    index_segments,
    loss_ctc,
    loss_entropy,
    loss_margins,
    matvec,
    moe,
    norm,
    norm_backward,
    random,
    random_tokens,
    reduce,
    scan,
    selection,
    shape,
    shape_joins,
    shape_moves,
    solver,
    sort,
    sparsemax,
    status,
    vision_grids,
    vision_pools,
    vision_regions,
    vision_resizing,
    vision_suppression,
    vision_windows,
)
from kernels_cuda.plan import Builder, Plan, planner


def plan(request: Request, results: Sequence[Layout], is_hopper: bool = False) -> Plan:
    """`request` has its tensors' indices as their handles, and some result that is not empty."""
    builder = Builder(request, results, is_hopper)
    planner(request, builder)
    return builder.finish()
