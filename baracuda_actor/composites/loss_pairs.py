"""The bodies of the losses that compare inputs with each other."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.loss import TINY, reduced, wide
from baracuda_actor.composites.steps import root
from baracuda_actor.tensor import Tensor
from baracuda_protocol import CosineEmbeddingLoss, MarginRankingLoss, TripletMarginLoss


@compose.register
def _margin_ranking_loss(request: MarginRankingLoss) -> Any:
    first, second, target = (wide(request, one) for one in request.tensors())
    return reduced(request, ops.clamp(request.margin - target * (first - second), min=0))


@compose.register
def _cosine_embedding_loss(request: CosineEmbeddingLoss) -> Any:
    first, second, target = (wide(request, one) for one in request.tensors())
    squares = [ops.sum(ops.square(one), -1) + TINY for one in (first, second)]
    cosine = ops.sum(first * second, -1) / ops.sqrt(ops.mul(*squares))
    unlike = ops.where(target == -1, ops.clamp(cosine - request.margin, min=0), 0)
    return reduced(request, ops.where(target == 1, 1 - cosine, unlike))


@compose.register
def _triplet_margin_loss(request: TripletMarginLoss) -> Any:
    def distance(a: Tensor, b: Tensor) -> Tensor:
        """In this order, the gradient of `b` needs no step to negate it."""
        return _norm(b - a - request.eps, request.p)

    anchor, positive, negative = (wide(request, one) for one in request.tensors())
    near, far = distance(anchor, positive), distance(anchor, negative)
    if request.swap:
        far = ops.minimum(far, distance(positive, negative))
    return reduced(request, ops.clamp(request.margin + near - far, min=0).squeeze(-1))


def _norm(x: Tensor, p: float) -> Tensor:
    """It is spelled as its backward spells it, so that the two are merged."""
    if p in (1, 2, math.inf):
        return ops.vector_norm(x, p, x.ndim - 1, True)
    return root(ops.sum(abs(x) ** p, -1, True), p)
