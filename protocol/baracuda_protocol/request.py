"""The base of every message."""

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import pydantic.dataclasses
from pydantic import ConfigDict, ValidationError
from pydantic_core import ArgsKwargs

from baracuda_protocol import dtypes
from baracuda_protocol.errors import BaracudaError, IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import PerCall
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.mistakes import reworded
from baracuda_protocol.operand import Operand


class Request:
    """One op with its arguments, and the rule that gives the layouts of its results."""

    family: ClassVar[str] = "elementwise"
    needs_handle: ClassVar[bool] = True
    """Whether, in a family that has a library, it may call that."""
    on_host: ClassVar[Callable[..., Any] | None] = None
    """A user's NumPy function of the fields, which `baracuda_actor.twin` sets."""
    in_place: ClassVar[bool] = False
    """Whether the op writes to its first tensor, and returns that."""
    destinations: ClassVar[int] = 1
    """An op in place may write, and return, its first two."""
    per_call: ClassVar[frozenset[str]] = frozenset()
    """The fields whose numbers are not part of the plan."""

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__qualname__}({fields})"

    @classmethod
    def op_name(cls) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    def checks_data(self) -> bool:
        """Whether it can fail by the values of its tensors."""
        return type(self).data_error is not Request.data_error

    def views(self) -> Sequence[Layout] | None:
        """The results as views of the first tensor, or None if they have to be computed."""
        return None

    def infer(self) -> Sequence[Layout]:
        """Checks shapes and dtypes, and gives the layout of each computed result."""
        raise NotImplementedError

    def check_scalars(self) -> None:
        """Checks the values of per-call numbers, which `infer` does not see on every call."""

    def pack(self, results: Sequence[Any]) -> Any:
        """The results as the caller gets them."""
        return results[0] if len(results) == 1 else tuple(results)

    def data_error(self, status: int) -> BaracudaError:
        """The error that a kernel reported by setting its status word."""
        raise NotImplementedError

    def is_deferred(self) -> bool:
        """Whether the shape of its result depends on the values of its tensors."""
        return False

    def is_stepwise(self) -> bool:
        """Whether it both writes and has results, so that its body is submitted op by op."""
        return False

    def as_given(self) -> dict[str, Any]:
        """Its fields, as its constructor takes them."""
        return vars(self)

    def tensors(self) -> list[Operand]:
        return [value for value in vars(self).values() if isinstance(value, Operand)]

    def writes(self) -> int:
        """How many of its first tensors it changes."""
        return self.destinations if self.in_place else 0

    def scalar_names(self) -> list[str]:
        fields = vars(self).items()
        return [n for n, value in fields if n in self.per_call and not isinstance(value, Operand)]

    def split(self) -> tuple[Hashable, list[Any], list[complex]]:
        """The key that its plan is cached by, its tensors' handles and its per-call numbers."""
        key: list[object] = [type(self)]
        handles = []
        scalars = []
        for name, value in self.__dict__.items():
            if isinstance(value, Operand):
                key.append(value.layout)
                handles.append(value.handle)
            elif name in self.per_call:
                key.append(type(value))
                scalars.append(value)
            else:
                key.append(value)
        return tuple(key), handles, scalars

    def rebind(self, handles: Iterable[Any], scalars: Iterable[complex]) -> Self:
        """The same request over other handles and numbers, in the order that `split` gives."""
        moved = [one.over(handle) for one, handle in zip(self.tensors(), handles, strict=True)]
        twin = self.over(moved)
        vars(twin).update(zip(self.scalar_names(), scalars, strict=True))
        return twin

    def over(self, tensors: Iterable[Operand]) -> Self:
        """The same request over other tensors, in the order of `tensors()`. It is not validated."""
        twin, replacements = object.__new__(type(self)), iter(tensors)
        for name, value in vars(self).items():
            vars(twin)[name] = next(replacements) if isinstance(value, Operand) else value
        return twin


class MultiResult(Request):
    """A request that gives, or can be asked to give, a tuple of tensors."""


class Composite(Request):
    """An op that is written in terms of others, and fused as a pipeline is."""


_RequestType = TypeVar("_RequestType", bound=type[Request])
_CONFIG = ConfigDict(strict=True, extra="forbid", defer_build=True)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def message(cls: _RequestType) -> _RequestType:
    """Makes a request a frozen pydantic dataclass. A subclass with no new fields needs none."""
    pydantic.dataclasses.dataclass(cls, frozen=True, eq=False, repr=False, config=_CONFIG)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    cls.per_call = frozenset(
        field.name for field in fields if PerCall in getattr(field.type, "__metadata__", ())
    )
    # pydantic gives a class its signature only when it builds the validator, on first use.
    cls.__signature__ = signature = signature_of(cls)  # type: ignore[attr-defined]
    _reword_refusals(cls, signature)
    return cls


def signature_of(kind: type[Request]) -> inspect.Signature:
    fields = sorted(dataclasses.fields(kind), key=lambda x: bool(x.kw_only))  # type: ignore[arg-type]
    return inspect.Signature(list(map(_parameter, fields)))


def _reword_refusals(cls: Any, signature: inspect.Signature) -> None:
    """Replaces pydantic's `__init__`, since wrapping it would cost every request a call."""

    def validate(self: Any, /, *args: Any, **kwargs: Any) -> None:
        try:
            self.__pydantic_validator__.validate_python(
                ArgsKwargs(args, kwargs), self_instance=self
            )
        except ValidationError as error:
            raise reworded(error, self.op_name(), signature) from None

    def validate_first(self: Any, /, *args: Any, **kwargs: Any) -> None:
        try:
            validate(self, *args, **kwargs)
        finally:  # Building the validator has put pydantic's own in their places.
            cls.__init__, cls.__signature__ = validate, signature

    cls.__init__ = validate_first


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    parameter = inspect.Parameter
    kind = parameter.KEYWORD_ONLY if field.kw_only else parameter.POSITIONAL_OR_KEYWORD
    default = parameter.empty if field.default is dataclasses.MISSING else field.default
    return parameter(field.name, kind, default=default)


@contextlib.contextmanager
def naming(request: Request) -> Iterator[None]:
    """Makes a refusal say which op it is about."""
    try:
        yield
    except (InvalidRequestError, IndexOutOfRangeError) as error:
        name = f"{request.op_name()}: "
        raise type(error)(name + str(error).removeprefix(name)) from None


def check_call(request: Request) -> None:
    """Checks its numbers, and pays for `naming` only if they are refused."""
    try:
        request.check_scalars()
    except Exception:
        with naming(request):
            raise


def require_shape(shape: Shape, **tensors: Operand | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.shape != shape:
            raise InvalidRequestError(f"{name} has shape {tensor.shape}, not {shape}")


def require_tensor(
    name: str, tensor: Operand | None, allowed: frozenset[str], shape: Shape
) -> None:
    """If the tensor is given, it has one of these dtypes and this shape."""
    if tensor is not None:
        dtypes.require(tensor.dtype, allowed, name)
        require_shape(shape, **{name: tensor})


def shared_dtype(allowed: frozenset[str], **tensors: Operand | None) -> dtypes.DType:
    """The dtype of tensors that are not promoted, and so must all have the same one."""
    (first, dtype), *rest = ((n, t.dtype) for n, t in tensors.items() if t is not None)
    dtypes.require(dtype, allowed, first)
    for name, other in rest:
        if other != dtype:
            dtypes.refuse_packed(other, name)
            raise InvalidRequestError(
                f"{first} is {dtype} but {name} is {other}; cast one of them with `.to(dtype)`"
            )
    return dtype
