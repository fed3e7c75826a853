"""Records the requests that depend on some tensors, and then sends their backwards."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from baracuda_actor.deferred import tensors_of
from baracuda_actor.gradients.rules import check_differentiable
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Backward, Clone, Quantize, Request, ScaledDotProductAttention, dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.norm_channels import ChannelNorm
from baracuda_protocol.operand import Operand
from baracuda_protocol.random import Random


class _Entry(NamedTuple):
    request: Request
    wrt: list[str]
    results: Sequence[Tensor]


class Tape:
    """Within its `with` block it stands where a tracer would, but passes each request on.

    It knows a tensor by its identity. A view is thus an op like any other, whatever its strides.
    """

    def __init__(self, owner: Any) -> None:
        while owner.tracer is not None:
            owner = owner.tracer
        self._owner = owner
        self.tracer: Tape | None = None
        self._entries: list[_Entry] = []
        self._followed: dict[int, Operand] = {}
        self._needed: set[tuple[int, int]] = set()
        """The storages that the backwards will read."""

    def __enter__(self) -> Self:
        self._owner.tracer = self
        return self

    def __exit__(self, *error: object) -> None:
        self._owner.tracer = None
        self._followed.clear()

    def watch(self, tensor: Tensor) -> Tensor:
        """The same values, to be followed. The tensor itself stays a constant."""
        is_nested = isinstance(self._owner, Tape)  # The outer one must see where they came from.
        view: Tensor = self._pass_on(Clone(tensor)) if is_nested else view_of(tensor, tensor.layout)
        self._followed[id(view)] = view
        self._needed.add(_storage(view))
        return view

    def follows(self, value: object) -> bool:
        return id(value) in self._followed

    def submit(self, request: Request) -> Any:
        if self.tracer is not None:
            return self.tracer.submit(request)
        wrt = [name for name, value in vars(request).items() if self.follows(value)]
        is_overwriting = any(_storage(one) in self._needed for one in _written(request))
        if is_overwriting or (request.in_place and wrt):
            raise InvalidRequestError(
                f"`{request.op_name()}` writes in place, to or from a tensor that a gradient "
                "depends on; make a new tensor, as `x = x + y`, `ops.where` and `ops.cat` do"
            )
        if not wrt:
            return self._pass_on(request)
        if isinstance(request, Random) and request.seed is None:
            request = _with_seed(request)
        if isinstance(request, ScaledDotProductAttention) and not request.return_lse:
            # Its backward asks for the same, and a pipeline then merges the two.
            return self.submit(replace(request, return_lse=True)).output
        result = self._pass_on(request)
        self._record(_Entry(request, wrt, tensors_of(result)))
        return result

    def _pass_on(self, request: Request) -> Any:
        self._owner.tracer = None
        try:
            return self._owner.submit(request)
        finally:
            self._owner.tracer = self

    def _record(self, entry: _Entry) -> None:
        new = [x for x in entry.results if not self.follows(x) and _has_gradient(x, entry)]
        if new:
            self._entries.append(entry)
            self._followed.update((id(one), one) for one in new)
            read = set(map(_storage, (*entry.request.tensors(), *new)))
            self._needed |= read.difference(map(_storage, _written(entry.request)))

    def pull_back(
        self, results: Sequence[Tensor], grads: Sequence[Tensor | None], watched: Sequence[Tensor]
    ) -> list[Tensor | None]:
        """After the block, the gradient of each watched tensor that the results depend on."""
        sums = _Sums()
        for result, grad in zip(results, grads, strict=True):
            sums.add(result, grad)
        while self._entries:  # Dropping each entry frees what only it has kept.
            request, wrt, made = self._entries.pop()
            given = [sums.pop(one, None) for one in map(id, made)]
            if any(one is not None for one in given):
                check_differentiable(request)
                found = self._owner.submit(Backward(request, given, wrt=wrt))
                for name, grad in zip(wrt, found, strict=True):
                    sums.add(vars(request)[name], grad)
        return [sums.get(id(one)) for one in watched]


class _Sums(dict[int, Tensor]):
    def add(self, tensor: Tensor, grad: Tensor | None) -> None:
        if grad is not None:
            self[id(tensor)] = self[id(tensor)] + grad if id(tensor) in self else grad


def _storage(tensor: Operand) -> tuple[int, int]:
    return id(tensor.owner), tensor.handle.storage


def _written(request: Request) -> list[Any]:
    if isinstance(request, ChannelNorm) and request.is_stepwise():
        return [one for one in (request.running_mean, request.running_var) if one is not None]
    return request.tensors()[: request.writes()]


def _has_gradient(result: Tensor, entry: _Entry) -> bool:
    """Integers end a gradient's path, unless they are quantised values."""
    if not dtypes.is_exact(result.dtype) or isinstance(entry.request, Quantize):
        return True
    return any(vars(entry.request)[name].dtype == result.dtype for name in entry.wrt)


def _with_seed(request: Random) -> Random:
    """The backward needs the same seed. The draw is left for a pipeline to count."""
    seeded = request.seeded()
    vars(seeded)["draw"] = None
    return seeded


def is_followed(owner: Any, values: Sequence[object]) -> bool:
    """Whether a function is being differentiated with respect to any of them."""
    while (owner := owner.tracer) is not None:
        if isinstance(owner, Tape) and any(map(owner.follows, values)):
            return True
    return False
