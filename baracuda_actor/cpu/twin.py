"""The register of NumPy twins."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values
from baracuda_actor.failure import user_code
from baracuda_protocol import Request, dtypes
from baracuda_protocol.custom import Expression
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Operand


@singledispatch
def twin(request: Request) -> Any:
    """The result, or a tuple of results, of a request whose handles are addresses.

    Each is then broadcast and converted to the layout that the request inferred.
    """
    raise NotImplementedError


def twin_of(request: Request) -> Callable[[Request], Any]:
    if type(request).on_host is not None:
        return _users_twin
    found = twin.dispatch(type(request))
    if isinstance(request, Expression) or found is twin.dispatch(Request):
        raise InvalidRequestError("the CPU backend cannot run CUDA; give it `cpu=`, or a `ba.twin`")
    return found


def _users_twin(request: Request) -> Any:
    fields = {n: values(v) if isinstance(v, Operand) else v for n, v in vars(request).items()}
    if isinstance(request, Expression):
        wide = dtypes.widened(request.common_dtype())
        fields = {name: convert(np.asarray(value), wide) for name, value in fields.items()}
    # The arrays are copies, since the function or a traceback may keep them.
    fields = {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in fields.items()}
    function: Any = type(request).on_host
    with user_code():
        results = function(**fields)
    layouts = request.infer()
    arrays = results if len(layouts) > 1 else [results]
    if [np.shape(array) for array in arrays] != [layout.shape for layout in layouts]:
        shapes = ", ".join(str(layout.shape) for layout in layouts)
        raise InvalidRequestError(f"{request.op_name()}: its CPU function must return {shapes}")
    return results
