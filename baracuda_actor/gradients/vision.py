"""What is differentiated in place of the vision ops whose own bodies would not do."""

from typing import Any

import baracuda_protocol as messages
from baracuda_actor.composites.steps import widened
from baracuda_actor.composites.vision import by_windows
from baracuda_actor.gradients.rules import stand_in
from baracuda_protocol.vision_windows import Convolution


@stand_in(messages.Conv1d, messages.Conv2d)
def _widened(request: Convolution) -> Any:
    """The gradients of overlapping windows are summed before they are rounded."""
    return by_windows(request.over(map(widened, request.tensors())))
