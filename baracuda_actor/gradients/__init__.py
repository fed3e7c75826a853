"""Reverse-mode differentiation: a rule for each op, and a tape that chains them."""

from baracuda_actor.gradients import (  # noqa: F401 - importing a family registers its rules
    activations,
    attention,
    backward,
    blas,
    elementwise,
    index,
    loss,
    loss_ctc,
    norm,
    quant,
    reduce,
    scan,
    shape,
    vision,
    vision_planes,
    vision_regions,
    vision_windows,
)
from baracuda_actor.gradients.functions import value_and_grad

__all__ = ["value_and_grad"]
