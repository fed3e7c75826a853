"""The losses other than cross-entropy, and their backwards."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from benchmarks.backwards import both_ways, on_a_kept_graph, widened
from benchmarks.case import WIDE, Case
from benchmarks.cases_index import FLOAT32, below

TALL = (32768, 4096)
LABELS = 8
Maker = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]


def scores(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def log_probs(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return scores(shape, dtype).log_softmax(-1)


def chances(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return scores(shape, dtype).uniform_(0.02, 0.98)


def signs(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.where(scores(shape, dtype) < 0, -1, 1).to(dtype)


def row_signs(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return signs(shape[:1], dtype)


def classes(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return below(shape[1], shape[0])


def label_lists(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return F.pad(below(shape[1], shape[0], LABELS), (0, shape[1] - LABELS), value=-1)


def loss(op: str, *makers: Maker, shape: tuple[int, int] = WIDE, **more: Any) -> list[Case]:
    return both_ways(
        " x ".join(map(str, shape)),
        getattr(ops, op),
        getattr(F, op),
        lambda dtype: [make(shape, dtype) for make in makers],
        **more,
    )


def multilabel_margins() -> list[Case]:
    """On a GPU, PyTorch's backward has a race, so both are checked against the formula."""

    def formula(x: torch.Tensor, lists: torch.Tensor) -> torch.Tensor:
        labels = lists[:, :LABELS]
        rivals = x.scatter(1, labels, -torch.inf)
        return (1 - x.gather(1, labels)[..., None] + rivals[:, None]).relu().sum() / x.numel()

    cases = loss("multilabel_margin_loss", scores, label_lists, shape=TALL)
    references = widened(formula), widened(on_a_kept_graph(formula, 1))
    return [x._replace(reference=one) for x, one in zip(cases, references, strict=True)]


def ctc(steps: int, samples: int, count: int, labels: int) -> list[Case]:
    """The lengths are tuples, since PyTorch would wait to download tensors."""

    def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
        return [log_probs((steps, samples, count), dtype), 1 + below(count - 1, samples, labels)]

    def lengths(most: int) -> tuple[int, ...]:
        return tuple(most - most * n // (2 * samples) for n in range(samples))

    what = f"{steps} x {samples} x {count} with up to {labels} labels"
    options = lengths(steps), lengths(labels)
    return both_ways(what, ops.ctc_loss, F.ctc_loss, inputs, *options, dtypes=FLOAT32)


CASES = [
    *loss("l1_loss", scores, scores),
    *loss("mse_loss", scores, scores),
    *loss("huber_loss", scores, scores),
    *loss("smooth_l1_loss", scores, scores),
    *loss("binary_cross_entropy", chances, chances),
    *loss("binary_cross_entropy_with_logits", scores, chances),
    *loss("multilabel_soft_margin_loss", scores, chances),
    *loss("kl_div", log_probs, chances),
    *loss("poisson_nll_loss", scores, chances),
    *loss("gaussian_nll_loss", scores, scores, chances),
    *loss("hinge_embedding_loss", scores, signs),
    *loss("margin_ranking_loss", scores, scores, signs, variables=2),
    *loss("cosine_embedding_loss", scores, scores, row_signs, shape=TALL, variables=2),
    *loss("triplet_margin_loss", scores, scores, scores, shape=TALL, variables=3),
    *loss("nll_loss", log_probs, classes),
    *loss("multi_margin_loss", scores, classes),
    *multilabel_margins(),
    *ctc(800, 64, 32, 200),
    *ctc(256, 32, 5000, 60),
]
