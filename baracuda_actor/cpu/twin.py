"""The register of NumPy twins."""

from functools import singledispatch
from typing import Any

from baracuda_protocol import Request
from baracuda_protocol.errors import InvalidRequestError


@singledispatch
def twin(request: Request) -> Any:
    """The result, or a tuple of results, of a request whose handles are addresses.

    Each is then broadcast and converted to the layout that the request inferred.
    """
    raise InvalidRequestError(f"{request.op_name()} is not implemented for the CPU")
