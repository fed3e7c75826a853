"""Shape rules as users write them."""

from collections.abc import Sequence
from typing import Any

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.request import Request
from baracuda_protocol.shape import Empty


def layouts_of(results: Any) -> list[Layout]:
    """From what a rule returned: a tensor to imitate, `(shape, dtype)`, or a list of those."""
    several = isinstance(results, list) and results
    return [_layout_of(result) for result in (results if several else [results])]


def _layout_of(result: Any) -> Layout:
    try:
        shape, dtype = (result.shape, result.dtype) if hasattr(result, "dtype") else result
        (layout,) = Empty(shape, dtype="" if dtype is None else dtype).infer()
    except (TypeError, ValueError):
        raise InvalidRequestError(
            f"`out` must give a tensor, (shape, dtype), or a list of those, not {result!r}"
        ) from None
    dtypes.require(layout.dtype, dtypes.ALL, "a result")
    return layout.checked()


def check_results(request: Request, results: Sequence[Layout]) -> None:
    """A result gets memory for its elements alone, which the layout of a view would overrun."""
    if not request.in_place and any(one.size and one.reach() != (0, one.size) for one in results):
        raise InvalidRequestError("`infer` must give new layouts, as `Layout.dense` does")
