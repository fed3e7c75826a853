"""Reads a value's inputs as a view of that value would read the value itself."""

from baracuda_protocol.layout import Layout, Shape, coalesce


def through(view: Layout, source: Layout) -> Layout | None:
    """`view` is of a dense result that is computed, element by element, from `source`.

    Gives the layout in which `source` lines up with the view, or None if no strides can do that.
    """
    sizes, (steps,) = coalesce(source.shape, [source.strides])
    dense = Layout.dense(sizes, source.dtype).strides
    corner = _position(view.offset, dense)
    lowest, highest, strides = list(corner), list(corner), []
    for size, stride in zip(view.shape, view.strides, strict=True):
        sign = 0 if size == 1 else -1 if stride < 0 else 1
        move = [sign * n for n in _position(abs(stride), dense)]
        for dim, n in enumerate(move):
            (lowest if n < 0 else highest)[dim] += n * (size - 1)
        strides.append(_dot(move, steps))
    # A walk that runs off the end of one dimension carries into the next, which is not linear.
    if min(lowest) < 0 or any(n >= size for n, size in zip(highest, sizes, strict=True)):
        return None
    return Layout(view.shape, tuple(strides), source.dtype, source.offset + _dot(corner, steps))


def _position(offset: int, dense: Shape) -> list[int]:
    indices = []
    for stride in dense:
        index, offset = divmod(offset, stride)
        indices.append(index)
    return indices


def _dot(indices: list[int], strides: Shape) -> int:
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))
