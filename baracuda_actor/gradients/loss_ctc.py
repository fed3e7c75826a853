"""The gradient of the CTC loss, which is a kernel of its own."""

from baracuda_actor.gradients.rules import Gradients, rule
from baracuda_actor.tensor import Tensor
from baracuda_protocol.loss_ctc import CtcLoss, CtcLossBackward


@rule(CtcLoss)
def _ctc_loss(request: CtcLoss, grad: Tensor) -> Gradients:
    return {"log_probs": grad.owner.submit(CtcLossBackward(**request.as_given(), grad=grad))}
