"""Gradients of the ops that pool boxes, which are kernels of their own."""

from baracuda_actor.gradients.rules import Gradients, rule
from baracuda_actor.tensor import Tensor
from baracuda_protocol import RoiAlign, RoiPool
from baracuda_protocol.vision_regions import Regions, RoiAlignBackward, RoiPoolBackward


@rule(RoiAlign, RoiPool)
def _regions(request: Regions, grad: Tensor) -> Gradients:
    """As in torchvision, the boxes are constants."""
    kind = RoiAlignBackward if isinstance(request, RoiAlign) else RoiPoolBackward
    by_input = grad.owner.submit(kind(**request.as_given(), grad=grad))
    return {"input": by_input} | dict.fromkeys(request.box_fields())
