"""The checks that ops over the planes of channels have in common."""

import math
from typing import Any

from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import MAX_ELEMENTS, Shape
from baracuda_protocol.request import Request


def lengths_of(shape: Shape, rank: int) -> Shape:
    """The last `rank` dimensions, before which are channels and perhaps a batch."""
    if rank not in (1, 2, 3) or len(shape) - rank not in (1, 2) or min(shape[-rank:]) < 1:
        raise InvalidRequestError(
            f"shape {shape} must have channels and then {rank} dimensions that are not empty, "
            "and may have a batch before them"
        )
    return shape[-rank:]


def one_for_each(request: Request, name: str, rank: int) -> tuple[Any, ...]:
    """A field that has one value for all the dimensions, or one for each."""
    given = getattr(request, name)
    values = given if isinstance(given, tuple) else (given,) * rank
    if len(values) != rank:
        raise InvalidRequestError(f"{name}={given} must be one number, or {rank} of them")
    return values


def scaled_lengths(request: Request, name: str, lengths: Shape) -> Shape:
    """By the factors in a field, and rounded down."""
    factors = one_for_each(request, name, len(lengths))
    scaled = [length * factor for length, factor in zip(lengths, factors, strict=True)]
    if not all(0 <= length <= MAX_ELEMENTS for length in scaled):
        raise InvalidRequestError(f"{name}={getattr(request, name)} gives no size for {lengths}")
    return tuple(map(math.floor, scaled))
