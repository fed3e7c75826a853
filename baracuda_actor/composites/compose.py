"""The register of composites' bodies."""

from functools import singledispatch
from typing import Any

from baracuda_protocol.request import Composite


@singledispatch
def compose(request: Composite) -> Any:
    """The result of a request whose tensors, and per-call numbers, are traced."""
    raise NotImplementedError
