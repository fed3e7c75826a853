"""The twin of non-maximum suppression."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Nms


@twin.register
def _nms(request: Nms) -> Any:
    boxes, scores = values(request.boxes), values(request.scores)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas = (ends - starts).prod(1)
    waiting = np.lexsort((-scores, ~np.isnan(scores)))
    kept, count = np.zeros(len(boxes), np.int64), 0
    while waiting.size:
        best, rest = waiting[0], waiting[1:]
        sides = np.minimum(ends[best], ends[rest]) - np.maximum(starts[best], starts[rest])
        shared = sides.clip(0).prod(1)
        waiting = rest[~(shared / (areas[best] + areas[rest] - shared) > request.iou_threshold)]
        kept[count], count = best, count + 1
    return kept, count
