"""A user's Python function as an op, run on a lane with the arrays of another library."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from baracuda_actor._lane import Program
from baracuda_actor.backend import Backend
from baracuda_actor.failure import user_code
from baracuda_actor.interop import receive
from baracuda_actor.jobs import SelfPlanned
from baracuda_actor.sharing import Loan
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_protocol import Clone, dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.rules import layouts_of

if TYPE_CHECKING:
    from baracuda_actor.dispatcher import Dispatcher

MAX_TENSORS = 250
"""A command has room for only a few more operands than this."""


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]

    def map(self, change: Callable[[Tensor], Any]) -> "Arguments":
        """The same, with each tensor changed."""
        return Arguments(_map(self.positional, change), _map(self.named, change))

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        self.map(found.append)
        return found


def _map(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_map(item, change) for item in value])
    if type(value) is dict:
        return {key: _map(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, Tensor) else value


class Apply(SelfPlanned):
    """One call. Each function has a subclass, so that plans, errors and traces bear its name."""

    per_call = frozenset({"arguments"})
    body: Callable[..., Any]

    def __init__(self, arguments: Arguments, results: tuple[Layout, ...]) -> None:
        vars(self).update((f"tensor{i}", x) for i, x in enumerate(arguments.tensors()))
        self.arguments = arguments
        self.results = results

    @classmethod
    def op_name(cls) -> str:
        return cls.__name__

    def infer(self) -> Sequence[Layout]:
        return self.results

    def rebind(self, handles: Iterable[Any], scalars: Iterable[Any]) -> Self:
        return super().rebind(handles, [0])  # A plan must not keep its first arguments.

    def program(self, backend: Backend, lane: int) -> Program:
        def run(pointers: tuple[int, ...], values: list[Any]) -> None:
            with backend.foreign_scope(lane):
                arguments = values[0].map(lambda tensor: _lend(tensor, backend))
                with user_code():
                    returned = type(self).body(*arguments.positional, **arguments.named)
                arrays = self._unpack(returned)
                for array, layout, pointer in zip(
                    arrays, self.results, pointers[-len(arrays) :], strict=True
                ):
                    # The ticket holds `values`, and so the array, until the copy is done.
                    values.append(self._store(array, layout, pointer, backend, lane))

        return Program(self, run, blocks=True)

    def _unpack(self, returned: Any) -> Sequence[Any]:
        arrays = returned if isinstance(returned, tuple | list) else [returned]
        if len(arrays) != len(self.results):
            raise InvalidRequestError(
                f"{self.op_name()} returned {len(arrays)} arrays; `out` gave {len(self.results)}"
            )
        return arrays

    def _store(self, array: Any, layout: Layout, to: int, backend: Backend, lane: int) -> object:
        with user_code():
            foreign = receive(array, backend.device, backend.stream(lane))
        if foreign.stream is not None:
            backend.follow_stream(foreign.stream, lane)
        if (foreign.layout.shape, foreign.layout.dtype) != (layout.shape, layout.dtype):
            raise InvalidRequestError(
                f"{self.op_name()} returned {foreign.layout.dtype} {foreign.layout.shape}; "
                f"`out` gave {layout.dtype} {layout.shape}"
            )
        source = backend.foreign_array(_copyable(foreign.layout), foreign.address, None)
        backend.foreign_array(_copyable(layout), to, None)[...] = source
        return foreign.lender


def _copyable(layout: Layout) -> Layout:
    """Narrow values move as integers, so that a result may have a dtype that CuPy lacks."""
    bits = dtypes.bits(layout.dtype)
    return layout._replace(dtype=dtypes.named(f"uint{bits}")) if bits <= 16 else layout


def _lend(tensor: Tensor, backend: Backend) -> Any:
    """The array owns its memory, as the function or an exception's traceback may keep it."""
    loan = Loan(tensor.handle, backend, any_stream=False)
    return backend.foreign_array(tensor.layout, loan.address, loan)


class Function:
    """What `Service.function` gives. Calling it returns pending tensors."""

    def __init__(
        self, owner: "Dispatcher", lane: int, body: Callable[..., Any], out: Callable[..., Any]
    ) -> None:
        if not callable(body) or not callable(out):
            raise InvalidRequestError("the function, and the rule `out`, must both be callable")
        if inspect.iscoroutinefunction(body):
            raise InvalidRequestError("the function runs on a thread, and so cannot be async")
        self._owner = owner
        self._out = out
        name = str(getattr(body, "__name__", type(body).__name__)).replace("\0", "")
        self._message = type(
            name, (Apply,), {"body": body, "route": Route.to(range(lane, lane + 1))}
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = tuple(layouts_of(self._out(*args, **kwargs)))
        arguments = Arguments([*args], kwargs).map(self._shareable)
        if len(arguments.tensors()) + len(results) > MAX_TENSORS:
            raise InvalidRequestError(f"a call has at most {MAX_TENSORS} tensors, with its results")
        return self._owner.submit(self._message(arguments, results))

    def _shareable(self, tensor: Tensor) -> Any:
        dtypes.require(tensor.dtype, dtypes.ALL, "a function's argument")
        return self._owner.submit(Clone(tensor)) if min(tensor.strides, default=0) < 0 else tensor
