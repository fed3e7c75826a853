"""The register of composites' bodies."""

from functools import singledispatch
from typing import Any

from baracuda_protocol.request import Request, naming


@singledispatch
def compose(request: Request) -> Any:
    """The result of a request whose tensors, and per-call numbers, are traced."""
    raise NotImplementedError


def submit_steps(request: Request) -> Any:
    """Submits the body of a stepwise request, over its real tensors."""
    with naming(request):
        request.infer()
    return compose(request)
