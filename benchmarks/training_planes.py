"""Rows for the ops that pool, resize, sample and rearrange images, each with its backward."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from benchmarks.backwards import both_ways
from benchmarks.case import BOTH, Case, Inputs, normal

SIGNALS, IMAGES, VOLUMES = (64, 256, 4096), (64, 256, 64, 64), (16, 64, 16, 64, 64)
ODD, SMALL, FEATURES = (64, 256, 57, 57), (64, 256, 32, 32), (16, 64, 192, 192)


def _joined(*results: torch.Tensor) -> torch.Tensor:
    """The gradient of a grid is the larger by far, and would hide an error in that of its image."""
    return torch.cat([one.flatten().float().asinh() for one in results])


def _in_float32(peer: Callable[..., Any]) -> Callable[..., Any]:
    """In halves PyTorch rounds coordinates and sums, and in float64 it would pick other pixels."""
    return lambda *tensors: peer(*(one.to(torch.float32, copy=True) for one in tensors))


def rows(
    op: str,
    what: str,
    inputs: Inputs,
    *options: Any,
    variables: int = 1,
    spelled: Callable[[Any], Any] = lambda function: function,
) -> list[Case]:
    ours, peer = spelled(getattr(ops, op)), spelled(getattr(F, op))
    ours.message = spelled(getattr(ops, op).message)
    more: dict[str, Any] = {"dtypes": BOTH, "variables": variables, "checked": _in_float32}
    return [
        x._replace(invariant=_joined) for x in both_ways(what, ours, peer, inputs, *options, **more)
    ]


def _samples_second(function: Any) -> Any:
    @wraps(function, updated=())
    def call(x: Any, samples: Any, *options: Any) -> Any:
        return function(x, *options, _random_samples=samples)

    return call


def fractional(shape: tuple[int, ...], size: int, counts: tuple[int, ...]) -> list[Case]:
    def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
        samples = torch.rand(*shape[:2], len(counts), dtype=dtype, device="cuda")
        return [*normal(shape)(dtype), samples]

    op, what = f"fractional_max_pool{len(counts)}d", f"{shape[-1]} to {counts[-1]} by {size}"
    return rows(op, what, inputs, size, counts, spelled=_samples_second)


def warped(dtype: torch.dtype) -> list[torch.Tensor]:
    """Images, and grids that turn and stretch each a little."""
    theta = torch.eye(2, 3, device="cuda") + 0.1 * torch.randn(FEATURES[0], 2, 3, device="cuda")
    return [*normal(FEATURES)(dtype), F.affine_grid(theta, list(FEATURES), False).to(dtype)]


def sampling(mode: str, padding_mode: str) -> list[Case]:
    return rows(
        "grid_sample", f"{mode}, {padding_mode}", warped, mode, padding_mode, False, variables=2
    )


ADAPTIVE = [
    ("1d", "4096 to 1000", SIGNALS, 1000),
    ("2d", "64 to 32", IMAGES, 32),
    ("2d", "57 to 7", ODD, 7),
    ("2d", "7 to 1", (512, 2048, 7, 7), 1),
    ("3d", "64 to 24", VOLUMES, (8, 24, 24)),
]
PAIRS = [
    *(
        rows(f"adaptive_{kind}_pool{rank}", note, normal(shape), size)
        for kind in ("avg", "max")
        for rank, note, shape, size in ADAPTIVE
    ),
    fractional(IMAGES, 2, (45, 45)),
    fractional(VOLUMES, 2, (8, 32, 32)),
    rows("lp_pool1d", "by 4", normal(SIGNALS), 2, 4),
    rows("lp_pool2d", "by 2", normal(IMAGES), 2, 2),
    rows("lp_pool2d", "by 3 with a stride of 2", normal(ODD), 4, 3, 2),
    *(
        rows("interpolate", f"{mode}, {note}", normal(shape), size, None, mode)
        for mode in ("nearest", "bilinear")
        for note, shape, size in [("32 to 64", SMALL, 64), ("192 to 129", FEATURES, 129)]
    ),
    sampling("bilinear", "zeros"),
    sampling("nearest", "border"),
    sampling("bicubic", "reflection"),
    rows("affine_grid", "512 by 512", normal((64, 2, 3)), (64, 3, 512, 512), False),
    rows("pixel_shuffle", "by 2", normal(IMAGES), 2),
    rows("pixel_unshuffle", "by 2", normal(IMAGES), 2),
    rows("unfold", "3 by 3", normal((16, 128, 57, 57)), 3, 1, 1),
    rows("unfold", "patches of 16", normal((256, 3, 224, 224)), 16, 1, 0, 16),
    rows("fold", "3 by 3", normal((16, 128 * 9, 57 * 57)), 57, 3, 1, 1),
]
CASES = [case for pair in PAIRS for case in pair]
