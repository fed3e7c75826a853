"""What is differentiated in place of the vision ops whose own bodies would not do."""

import math
from typing import Any

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.steps import widened
from baracuda_actor.composites.vision import pooled_windows
from baracuda_actor.gradients.rules import stand_in
from baracuda_protocol.vision_windows import LpPool, Windowed


@stand_in(messages.Conv1d, messages.Conv2d)
def _widened(request: Windowed) -> Any:
    """The gradients of overlapping windows are summed before they are rounded."""
    return compose(request.over(map(widened, request.tensors())))


@stand_in(messages.LpPool1d, messages.LpPool2d)
def _lp_pool(request: LpPool) -> Any:
    """Of equal peaks, PyTorch gives the first the whole gradient."""
    if not math.isinf(request.norm_type):
        return compose(request)
    rank = request.rank()
    windows = abs(pooled_windows(request)).flatten(-2 * rank, -rank - 1)
    find = ops.argmax if request.norm_type > 0 else ops.argmin
    return windows.gather(-rank - 1, find(windows, -rank - 1, True)).squeeze(-rank - 1)
