"""Straight-through gradients: within the range of the codes, rounding counts as no change."""

from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.quant import unstored_codes
from baracuda_actor.gradients.rules import POINTWISE, stand_in
from baracuda_protocol import Quantize

POINTWISE.update(Rint=lambda g, x: g)


@stand_in(Quantize)
def _quantize(request: Quantize) -> Any:
    return ops.reshape(unstored_codes(request), request.input.shape)
