"""Rows for the ops that pool, resize, sample and rearrange images, each with its backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from baracuda_protocol import Backward
from benchmarks.case import BOTH, Case, Inputs, normal

SIGNALS, IMAGES, VOLUMES = (64, 256, 4096), (64, 256, 64, 64), (16, 64, 16, 64, 64)
ODD, SMALL, FEATURES = (64, 256, 57, 57), (64, 256, 32, 32), (16, 64, 192, 192)


def _joined(*results: torch.Tensor) -> torch.Tensor:
    """The gradient of a grid is the larger by far, and would hide an error in that of its image."""
    return torch.cat([one.flatten().float().asinh() for one in results])


def both_ways(
    op: str,
    note: str,
    inputs: Inputs,
    *args: Any,
    wrt: Sequence[str] = ("input",),
    keywords: Sequence[str] = (),
    **options: Any,
) -> list[Case]:
    """The first tensors are the fields in `wrt`, and any others are passed as `keywords`."""

    def call(function: Callable[..., Any], *tensors: Any) -> Any:
        named = dict(zip(keywords, tensors[len(wrt) :], strict=True))
        return function(*tensors[: len(wrt)], *args, **named, **options)

    def ours(*tensors: Any) -> Any:
        return call(getattr(ops, op), *tensors)

    def peer(*tensors: torch.Tensor) -> Any:
        return call(getattr(F, op), *tensors)

    def with_grad(dtype: torch.dtype) -> list[torch.Tensor]:
        tensors = inputs(dtype)
        return [torch.randn_like(peer(*tensors)), *tensors]

    def our_backward(grad: Any, *tensors: Any) -> Any:
        return grad.owner.submit(Backward(call(getattr(ops, op).message, *tensors), grad, wrt=wrt))

    def peer_backward(grad: torch.Tensor, *tensors: torch.Tensor) -> Any:
        """The graph is made once, and kept for as long as the gradient is."""
        if "graph" not in vars(grad):
            leaves = [one.detach().requires_grad_() for one in tensors[: len(wrt)]]
            vars(grad)["graph"] = peer(*leaves, *tensors[len(wrt) :]), leaves
        return torch.autograd.grad(*vars(grad)["graph"], grad, retain_graph=True)

    def row(name: str, inputs: Inputs, ours: Any, peer: Any) -> Case:
        def reference(*tensors: torch.Tensor) -> Any:
            """In halves PyTorch rounds coordinates and partial sums."""
            return peer(*(one.to(torch.float32, copy=True) for one in tensors))

        more = {"invariant": _joined, "reference": reference}
        return Case(name, inputs, ours, peer, BOTH, speedup=0.9, compiles=False, **more)

    return [
        row(f"`{op}`, {note}", inputs, ours, peer),
        row(f"`{op}` backward, {note}", with_grad, our_backward, peer_backward),
    ]


def fractional(shape: tuple[int, ...], size: int, counts: tuple[int, ...]) -> list[Case]:
    def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
        samples = torch.rand(*shape[:2], len(counts), dtype=dtype, device="cuda")
        return [*normal(shape)(dtype), samples]

    op, note = f"fractional_max_pool{len(counts)}d", f"{shape[-1]} to {counts[-1]} by {size}"
    return both_ways(op, note, inputs, size, counts, keywords=["_random_samples"])


def warped(dtype: torch.dtype) -> list[torch.Tensor]:
    """Images, and grids that turn and stretch each a little."""
    theta = torch.eye(2, 3, device="cuda") + 0.1 * torch.randn(FEATURES[0], 2, 3, device="cuda")
    return [*normal(FEATURES)(dtype), F.affine_grid(theta, list(FEATURES), False).to(dtype)]


def sampling(mode: str, padding_mode: str) -> list[Case]:
    note, wrt = f"{mode}, {padding_mode}", ["input", "grid"]
    return both_ways("grid_sample", note, warped, mode, padding_mode, False, wrt=wrt)


ADAPTIVE = [
    ("1d", "4096 to 1000", SIGNALS, 1000),
    ("2d", "64 to 32", IMAGES, 32),
    ("2d", "57 to 7", ODD, 7),
    ("2d", "7 to 1", (512, 2048, 7, 7), 1),
    ("3d", "64 to 24", VOLUMES, (8, 24, 24)),
]
PAIRS = [
    *(
        both_ways(f"adaptive_{kind}_pool{rank}", note, normal(shape), size)
        for kind in ("avg", "max")
        for rank, note, shape, size in ADAPTIVE
    ),
    fractional(IMAGES, 2, (45, 45)),
    fractional(VOLUMES, 2, (8, 32, 32)),
    both_ways("lp_pool1d", "by 4", normal(SIGNALS), 2, 4),
    both_ways("lp_pool2d", "by 2", normal(IMAGES), 2, 2),
    both_ways("lp_pool2d", "by 3 with a stride of 2", normal(ODD), 4, 3, 2),
    *(
        both_ways("interpolate", f"{mode}, {note}", normal(shape), size, mode=mode)
        for mode in ("nearest", "bilinear")
        for note, shape, size in [("32 to 64", SMALL, 64), ("192 to 129", FEATURES, 129)]
    ),
    sampling("bilinear", "zeros"),
    sampling("nearest", "border"),
    sampling("bicubic", "reflection"),
    both_ways(
        "affine_grid", "512 by 512", normal((64, 2, 3)), (64, 3, 512, 512), False, wrt=["theta"]
    ),
    both_ways("pixel_shuffle", "by 2", normal(IMAGES), 2),
    both_ways("pixel_unshuffle", "by 2", normal(IMAGES), 2),
    both_ways("unfold", "3 by 3", normal((16, 128, 57, 57)), 3, padding=1),
    both_ways("unfold", "patches of 16", normal((256, 3, 224, 224)), 16, stride=16),
    both_ways("fold", "3 by 3", normal((16, 128 * 9, 57 * 57)), 57, 3, padding=1),
]
CASES = [case for pair in PAIRS for case in pair]
