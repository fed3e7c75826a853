"""Random ops. The two generators differ, so the results are compared by their statistics."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from baracuda_protocol import Rand, Randn
from benchmarks.case import BOTH, WIDE, Case, normal, twins

VOCABULARY = 151_936
TEMPERATURE, TOP_P = 0.7, 0.9


def moments(values: torch.Tensor) -> torch.Tensor:
    values = values.flatten()[: 2**24].float()
    return torch.stack([values.mean(), values.square().mean()])


def creation(message: type[Rand | Randn]) -> Case:
    """The input only says where to draw, and in which dtype."""
    op = message.op_name()
    return Case(
        f"`{op}`",
        normal((1,)),
        lambda x: x.owner.submit(message(WIDE, dtype=x.dtype)),
        lambda x: getattr(torch, op)(WIDE, dtype=x.dtype, device=x.device),
        BOTH,
        invariant=moments,
    )


def sample(logits: torch.Tensor, top_k: int | None, top_p: float) -> torch.Tensor:
    """As servers do it: a race of exponentials, since `multinomial` waits for the host."""
    tokens = None
    if top_k:
        logits, tokens = logits.topk(top_k)
    elif top_p < 1:
        logits, tokens = logits.sort(descending=True)
    chances = (logits.float() / TEMPERATURE).softmax(-1)
    if top_p < 1:
        chances = chances * (chances.cumsum(-1) - chances < top_p)
    chosen = (chances / torch.empty_like(chances).exponential_()).argmax(-1, keepdim=True)
    return (chosen if tokens is None else tokens.gather(-1, chosen))[..., 0]


def sampling(rows: int, top_k: int | None, top_p: float) -> Case:
    """All the mass lies in the last 1% of the tokens, which is what the results must agree on."""

    def logits(dtype: torch.dtype) -> list[torch.Tensor]:
        values = torch.randn(rows, VOCABULARY, device="cuda")
        values[:, -VOCABULARY // 101 :] += 20
        return [values.to(dtype)]

    return Case(
        f"`sample_tokens`, {rows} x {VOCABULARY}, top_k={top_k}, top_p={top_p}",
        logits,
        lambda x: ops.sample_tokens(x, TEMPERATURE, top_k, top_p),
        partial(sample, top_k=top_k, top_p=top_p),
        invariant=lambda tokens: tokens.float(),
        compiles=bool(top_k) or top_p == 1,  # PyTorch 2.11 fails to compile the sorted way.
    )


def counted(dtype: torch.dtype) -> list[torch.Tensor]:
    shape = (256, VOCABULARY)
    counts = torch.randint(-300, 4, shape, dtype=torch.int32, device="cuda").clamp(min=0)
    return [*normal(shape)(dtype), counts]


def penalise(logits: Any, counts: Any) -> Any:
    changed = torch.where(logits > 0, logits / 1.2, logits * 1.2) - (0.1 * counts + 0.3)
    return torch.where(counts > 0, changed.to(logits.dtype), logits)


CASES = [
    creation(Rand),
    creation(Randn),
    Case(
        "`bernoulli`",
        lambda dtype: [torch.rand(WIDE, dtype=dtype, device="cuda")],
        *twins("bernoulli"),
        invariant=moments,
    ),
    Case("`dropout`", normal(WIDE), *twins("dropout", p=0.1), BOTH, invariant=moments),
    Case(
        "`gumbel_softmax`, 65536 x 1024",
        normal((65536, 1024)),
        partial(ops.gumbel_softmax, tau=2.0),
        partial(F.gumbel_softmax, tau=2.0),
        (torch.float32,),
        invariant=lambda rows: rows.median(1).values.mean(),
    ),
    sampling(64, None, 1.0),
    sampling(64, None, TOP_P),
    sampling(64, 50, TOP_P),
    sampling(1, None, TOP_P),
    Case(
        "`apply_token_penalty`",
        counted,
        lambda logits, counts: ops.apply_token_penalty(logits, counts, 1.2, 0.1, 0.3),
        penalise,
    ),
]
