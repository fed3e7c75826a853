"""The model and the optimiser of `examples/train.py`, in eager PyTorch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.optim.adamw import adamw

from examples import train
from examples.train import CONTEXT, HEADS, LAYERS

Weights = dict[str, torch.Tensor]


def rotary(depth: int, device: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """Its tables are made once."""
    angles = torch.arange(CONTEXT)[:, None] * 10000 ** (-torch.arange(0, depth, 2) / depth)
    cos = angles.cos().repeat(1, 2).to(device)
    sin = torch.cat([-angles.sin(), angles.sin()], -1).to(device)
    return lambda x: torch.addcmul(x * cos, x.roll(depth // 2, -1), sin)


def loss_of(weights: Weights, windows: torch.Tensor, turned: Callable) -> torch.Tensor:
    def normed(x: torch.Tensor, name: str) -> torch.Tensor:
        return F.rms_norm(x, x.shape[-1:], weights[name])

    x = F.embedding(windows[:, :-1], weights["embedding"])
    for layer in range(LAYERS):
        parts = F.linear(normed(x, f"{layer}.attention_norm"), weights[f"{layer}.qkv"]).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), weights[f"{layer}.out"])
        hidden = F.gelu(F.linear(normed(x, f"{layer}.feed_norm"), weights[f"{layer}.up"]))
        x = x + F.linear(hidden, weights[f"{layer}.down"])
    logits = F.linear(normed(x, "norm"), weights["embedding"])
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def trainer(width: int, rate: float, device: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """A step of fused AdamW on a batch of windows, which gives the loss."""
    arrays = train.initial_weights(width).items()
    weights = {name: torch.tensor(x, device=device, requires_grad=True) for name, x in arrays}
    params, turned = [*weights.values()], rotary(width // HEADS, device)
    means, squares = ([*map(torch.zeros_like, params)] for _ in range(2))
    counts = [torch.zeros((), device=device) for _ in params]
    options = dict(zip(("beta1", "beta2"), train.BETAS, strict=True))
    options |= {"lr": rate, "eps": train.EPS, "weight_decay": train.DECAY}
    options |= {"fused": True, "amsgrad": False, "maximize": False}

    def step(windows: torch.Tensor) -> torch.Tensor:
        loss = loss_of(weights, windows, turned)
        grads = [*torch.autograd.grad(loss, params)]
        with torch.no_grad():  # The class `AdamW` would take seconds to import the compiler.
            adamw(params, grads, means, squares, [], counts, **options)
        return loss.detach()

    return step
