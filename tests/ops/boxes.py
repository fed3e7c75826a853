"""torchvision's ops on boxes, in plain PyTorch, for machines that lack it."""

import math

import torch

FLOOR = torch.finfo(torch.float32).min


def pooled(pool, x, boxes, output_size, spatial_scale):
    """`pool` takes an image, and a box's `(start, end, bins, size)` down and then across."""
    bins = (output_size, output_size) if isinstance(output_size, int) else output_size
    if torch.is_tensor(boxes):
        named = [(int(row[0]), row[1:]) for row in boxes.detach()]
    else:
        named = [(image, row) for image, rows in enumerate(boxes) for row in rows.detach()]
    results = x.new_zeros(len(named), x.shape[1], *bins)
    for box, (image, row) in enumerate(named):
        left, top, right, bottom = row * spatial_scale
        axes = zip((top, left), (bottom, right), bins, x.shape[2:], strict=True)
        results[box] = pool(x[image], *axes)
    return results


def roi_align(x, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    def weights(start, end, bins, size):
        """Each sample gives each pixel 1 less the distance between them."""
        length = float(end - start if aligned else max(end - start, 1)) / bins
        count = sampling_ratio if sampling_ratio > 0 else max(math.ceil(length), 0)
        steps = torch.arange(bins * count, dtype=torch.float64).reshape(bins, count, 1)
        places = float(start) - 0.5 * aligned + (steps + 0.5) * length / max(count, 1)
        tents = (1 - (places.clamp(0, size - 1) - torch.arange(size)).abs()).relu()
        return ((tents * (places >= -1) * (places <= size)).sum(1) / max(count, 1)).to(x.dtype)

    def pool(image, down, across):
        return weights(*down) @ image @ weights(*across).T

    return pooled(pool, x, boxes, output_size, spatial_scale)


def spans(start, end, bins, size):
    first, last = (int(float(x) + math.copysign(0.5, x)) for x in (start, end))
    length = start.new_tensor(max(last - first + 1, 1)) / bins
    ends = ((math.floor(i * length), math.ceil((i + 1) * length)) for i in range(bins))
    return [slice(max(first + low, 0), max(first + high, 0)) for low, high in ends]


def peak(window):
    if not window.numel():
        return window.new_zeros(len(window))
    flat = window.where(window > FLOOR, FLOOR).flatten(1)
    return flat.gather(1, flat.argmax(1, keepdim=True))[:, 0]


def roi_pool(x, boxes, output_size, spatial_scale=1.0):
    def pool(image, down, across):
        rows, columns = spans(*down), spans(*across)
        peaks = [peak(image[:, row, column]) for row in rows for column in columns]
        return torch.stack(peaks, 1).reshape(len(image), len(rows), len(columns))

    return pooled(pool, x, boxes, output_size, spatial_scale)


def nms(boxes, scores, iou_threshold):
    order = scores.argsort(descending=True, stable=True)
    left, top, right, bottom = boxes[order].T
    areas, is_kept = (right - left) * (bottom - top), torch.ones(len(order), dtype=torch.bool)
    for i in range(len(order)):
        if is_kept[i]:
            width = right.clamp(max=right[i]) - left.clamp(min=left[i])
            height = bottom.clamp(max=bottom[i]) - top.clamp(min=top[i])
            shared = width.relu() * height.relu()
            is_kept[i + 1 :] &= ~(shared / (areas[i] + areas - shared) > iou_threshold)[i + 1 :]
    return order[is_kept]
