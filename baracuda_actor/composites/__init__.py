"""Ops that are written in terms of others. Each is traced and fused, even when called alone."""

from baracuda_actor.composites import (  # noqa: F401 - importing a family registers its bodies
    blas,
    elementwise,
    loss_classes,
    loss_elements,
    loss_pairs,
    norm,
    quant,
    reduce,
    solver,
    vision,
)
from baracuda_actor.composites.compose import compose, submit_steps

__all__ = ["compose", "submit_steps"]
