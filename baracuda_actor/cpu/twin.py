"""The register of NumPy twins."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, store, values
from baracuda_actor.failure import user_code
from baracuda_actor.staging import Array
from baracuda_protocol import Request, dtypes
from baracuda_protocol.custom import Expression
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.rules import check_results


@singledispatch
def twin(request: Request) -> Any:
    """The result, or a tuple of results, of a request whose handles are addresses.

    Each is then broadcast and converted to the layout that the request inferred.
    """
    raise NotImplementedError


@singledispatch
def prepared(request: Request) -> Callable[[Request], Any]:
    """The twin of all requests like this one. A family may do here what they have in common."""
    return twin.dispatch(type(request))


def within(request: Request, indices: Array, low: int, high: Any) -> Array:
    """The indices, or the request's own error for the first that is outside `[low, high)`."""
    outside = indices[(indices < low) | (indices >= high)]
    if outside.size:
        raise request.data_error(int(outside[0]))
    return indices


def twin_of(request: Request) -> Callable[[Request], Any]:
    if type(request).on_host is not None:
        layouts = request.infer()
        check_results(request, layouts)
        return partial(_users_twin, layouts)
    found = None if isinstance(request, Expression) else prepared(request)
    if found is None or found is twin.dispatch(Request):
        remedy = "give it `cpu=`, or a `ba.twin`"
        if hasattr(request, "is_from_client"):
            remedy = "`cpu=` does not cross to a worker, so define the op in its `setup` module"
        raise InvalidRequestError(f"the CPU backend cannot run CUDA; {remedy}")
    return found


def runner_of(request: Request) -> Callable[[Request, Sequence[Operand]], None]:
    """Gives a function that runs a request like this one, and stores its results in targets."""
    compute = twin_of(request)

    @np.errstate(all="ignore")
    def run(request: Request, targets: Sequence[Operand]) -> None:
        arrays = compute(request)
        for target, array in zip(targets, arrays if len(targets) > 1 else [arrays], strict=True):
            store(target, array)

    return run


def _users_twin(layouts: Sequence[Layout], request: Request) -> Any:
    function: Any = type(request).on_host
    fields = _fields_of(request)
    with user_code():
        results = function(**fields)
        several = len(layouts) > 1 and isinstance(results, tuple | list)
        arrays = [np.asarray(result) for result in (results if several else [results])]
    shapes = [array.shape for array in arrays if np.can_cast(array.dtype, np.complex128)]
    if len(arrays) != len(layouts) or shapes != [layout.shape for layout in layouts]:
        wanted = ", ".join(str(layout.shape) for layout in layouts)
        raise InvalidRequestError(
            f"{request.op_name()}: its CPU function must return numbers of shape {wanted}"
        )
    return arrays if several else arrays[0]


def _fields_of(request: Request) -> dict[str, Any]:
    """The arrays are copies, since the function or a traceback may keep them."""
    fields = {n: values(v) if isinstance(v, Operand) else v for n, v in vars(request).items()}
    if isinstance(request, Expression):
        wide = dtypes.widened(request.common_dtype())
        rounded = [convert(np.asarray(v), request.operand_dtype(n)) for n, v in fields.items()]
        pairs = zip(fields, np.broadcast_arrays(*rounded), strict=True)
        return {name: array.astype(wide) for name, array in pairs}
    return {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in fields.items()}
