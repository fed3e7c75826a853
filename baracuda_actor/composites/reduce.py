"""Composites of the reduce family."""

from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_protocol import Trace


@compose.register
def _trace(request: Trace) -> Any:
    return ops.sum(ops.diagonal(request.input))
