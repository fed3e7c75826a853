"""Ops that are written in terms of others. Each is traced and fused, even when called alone."""

from functools import singledispatch
from typing import Any

from baracuda_protocol.request import Composite


@singledispatch
def compose(request: Composite) -> Any:
    """The result of a request whose tensors, and per-call numbers, are traced."""
    raise NotImplementedError
