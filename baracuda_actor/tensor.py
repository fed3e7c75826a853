"""A value on the device, which may not have been computed yet."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, Protocol, overload

import numpy as np

import baracuda_protocol as messages
from baracuda_actor import indexing
from baracuda_actor.advice import NotOfTensors
from baracuda_protocol import dtypes, in_place
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult

if TYPE_CHECKING:
    from baracuda_actor.staging import Array


class Exporter(Protocol):
    """Shares a tensor's values with other libraries."""

    def device(self) -> tuple[int, int]: ...
    def capsule(self, tensor: "Tensor", stream: Any, versioned: bool) -> object: ...
    def interface(self, tensor: "Tensor") -> tuple[object, dict[str, Any]]: ...


class Owner(Protocol):
    """Whatever a tensor's handle means something to."""

    device: str
    interop: Exporter
    ready: Callable[["Tensor"], Generator[Any, None, "Tensor"]]

    def submit(self, request: messages.Request) -> Any: ...
    def done(self, tensor: "Tensor") -> bool: ...
    async def download(self, tensor: "Tensor", out: "Array | None") -> "Array": ...


_P = ParamSpec("_P")


@overload
def _method(
    message: Callable[Concatenate[Any, _P], MultiResult],
) -> Callable[Concatenate["Tensor", _P], Any]: ...
@overload
def _method(
    message: Callable[Concatenate[Any, _P], messages.Request],
) -> Callable[Concatenate["Tensor", _P], "Tensor"]: ...
def _method(message: Any) -> Any:
    """The op as a method of its first operand."""

    def method(self: "Tensor", /, *args: Any, **kwargs: Any) -> Any:
        return self.owner.submit(message(self, *args, **kwargs))

    method.__doc__ = message.__doc__
    return method


def _of_integers(message: Callable[..., messages.Request]) -> Callable[..., "Tensor"]:
    """The same, for an op whose integers may be given one by one or as a sequence."""

    def method(self: "Tensor", *integers: int | Sequence[int], **named: Sequence[int]) -> Any:
        given = integers if named or len(integers) == 1 else (integers,)
        return self.owner.submit(message(self, *given, **named))

    method.__doc__ = message.__doc__
    return method


_Method = Callable[["Tensor", "Tensor | complex"], "Tensor"]


def _binary(message: Callable[[Any, Any], messages.Request]) -> _Method:
    return lambda self, other: self.owner.submit(message(self, other))


def _reflected(message: Callable[[Any, Any], messages.Request]) -> _Method:
    return lambda self, other: self.owner.submit(message(other, self))


def _equality(message: Callable[[Any, Any], messages.Request]) -> Callable[["Tensor", Any], Any]:
    """Comparing with an unrelated object, as a container might, is not a request."""

    def compare(self: "Tensor", other: Any) -> Any:
        related = isinstance(other, Operand | int | float | complex | np.generic)
        related = related or hasattr(other, "__dlpack__")  # An array is refused, and not unequal.
        return self.owner.submit(message(self, other)) if related else NotImplemented

    return compare


class Tensor(Operand, NotOfTensors):
    """Has its `shape`, `dtype` and `strides` at once, and is a valid input while still pending.

    `await tensor` gives it back when it is ready, or raises the error of whatever it came from.
    """

    __slots__ = ("_loan",)
    owner: Owner

    def __await__(self) -> Generator[Any, None, "Tensor"]:
        return self.owner.ready(self)

    def done(self) -> bool:
        """Whether awaiting it would return, or raise, without waiting."""
        return self.owner.done(self)

    async def numpy(self, out: "Array | None" = None) -> "Array":
        """A copy on the host, in `out` if that is given."""
        return await self.owner.download(self, out)

    async def item(self) -> Any:
        """Its one element, as a Python number."""
        if self.layout.size != 1:
            raise InvalidRequestError(f"a tensor of shape {self.shape} is not a single number")
        return (await self.numpy()).item()

    async def tolist(self) -> Any:
        """Its elements, as nested lists of Python numbers."""
        return (await self.numpy()).tolist()

    @property
    def device(self) -> str:
        """That of its service: "cpu", or a name like "cuda:0"."""
        return self.owner.device

    @property
    def T(self) -> "Tensor":
        """A view with the dimensions reversed."""
        view: Tensor = self.owner.submit(messages.Permute(self, [*reversed(range(self.ndim))]))
        return view

    @property
    def mT(self) -> "Tensor":
        """A view with the last two dimensions swapped."""
        view: Tensor = self.owner.submit(messages.Transpose(self, -2, -1))
        return view

    @property
    def mH(self) -> "Tensor":
        """The conjugate of `mT`, which is a copy if it is complex."""
        return self.mT.conj() if dtypes.is_complex(self.dtype) else self.mT

    def numel(self) -> int:
        return self.layout.size

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Tensor":
        """Reshaped so that these dimensions, and those between them, are one."""
        shape = self.shape or (1,)
        first, last = resolve_dim(start_dim, len(shape)), resolve_dim(end_dim, len(shape))
        if first > last:
            raise InvalidRequestError(f"flatten: dim {start_dim} comes after dim {end_dim}")
        return self.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.owner.interop.device()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Shares a ready tensor's memory, as in `torch.from_dlpack(await tensor)`."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("copying would block; use `ops.clone`, or `await tensor.numpy()`")
        return self.owner.interop.capsule(
            self, stream, max_version is not None and max_version[0] > 0
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Its consumers keep the tensor itself alive, so the tensor holds their loan."""
        self._loan, interface = self.owner.interop.interface(self)
        return interface

    def __getitem__(self, index: Any) -> "Tensor":
        part: Tensor = indexing.read(self, index)
        return part

    def __setitem__(self, index: Any, value: "Tensor | complex") -> None:
        indexing.write(self, index, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        state = "done" if self.done() else "pending"
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, {self.owner.device}, {state})"

    def _refuse_number(self) -> NoReturn:
        raise TypeError("a tensor's value is on the device; use `await tensor.item()`")

    __bool__ = __int__ = __float__ = __complex__ = _refuse_number

    def __round__(self, ndigits: int | None = None) -> NoReturn:
        self._refuse_number()

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("a tensor's values are on the device; use `await tensor.numpy()`")

    # NumPy's scalars then leave their operators to the reflected methods below.
    __array_ufunc__ = None

    __neg__, __abs__ = _method(messages.Neg), _method(messages.Abs)
    __matmul__ = _binary(messages.Matmul)
    __rmatmul__ = _reflected(messages.Matmul)
    __add__, __radd__ = _binary(messages.Add), _reflected(messages.Add)
    __sub__, __rsub__ = _binary(messages.Sub), _reflected(messages.Sub)
    __mul__, __rmul__ = _binary(messages.Mul), _reflected(messages.Mul)
    __truediv__, __rtruediv__ = _binary(messages.Div), _reflected(messages.Div)
    __floordiv__, __rfloordiv__ = _binary(messages.FloorDivide), _reflected(messages.FloorDivide)
    __mod__, __rmod__ = _binary(messages.Remainder), _reflected(messages.Remainder)
    __pow__, __rpow__ = _binary(messages.Pow), _reflected(messages.Pow)
    __lt__, __le__ = _binary(messages.Lt), _binary(messages.Le)
    __gt__, __ge__ = _binary(messages.Gt), _binary(messages.Ge)
    __eq__, __ne__ = _equality(messages.Eq), _equality(messages.Ne)
    __hash__ = object.__hash__
    __iadd__, __isub__ = _binary(in_place.AddInPlace), _binary(in_place.SubInPlace)
    __imul__, __itruediv__ = _binary(in_place.MulInPlace), _binary(in_place.DivInPlace)
    __ifloordiv__ = _binary(in_place.FloorDivideInPlace)
    __imod__, __ipow__ = _binary(in_place.RemainderInPlace), _binary(in_place.PowInPlace)
    __invert__ = _method(messages.BitwiseNot)
    __and__, __rand__ = _binary(messages.BitwiseAnd), _reflected(messages.BitwiseAnd)
    __or__, __ror__ = _binary(messages.BitwiseOr), _reflected(messages.BitwiseOr)
    __xor__, __rxor__ = _binary(messages.BitwiseXor), _reflected(messages.BitwiseXor)
    __lshift__ = _binary(messages.BitwiseLeftShift)
    __rlshift__ = _reflected(messages.BitwiseLeftShift)
    __rshift__ = _binary(messages.BitwiseRightShift)
    __rrshift__ = _reflected(messages.BitwiseRightShift)
    __iand__, __ior__ = _binary(in_place.BitwiseAndInPlace), _binary(in_place.BitwiseOrInPlace)
    __ixor__ = _binary(in_place.BitwiseXorInPlace)
    __ilshift__ = _binary(in_place.BitwiseLeftShiftInPlace)
    __irshift__ = _binary(in_place.BitwiseRightShiftInPlace)

    astype = to = _method(messages.Cast)
    real, imag = property(_method(messages.Real)), property(_method(messages.Imag))
    reshape, permute = _of_integers(messages.Reshape), _of_integers(messages.Permute)
    repeat, flip = _of_integers(messages.Repeat), _of_integers(messages.Flip)
    broadcast_to = _method(messages.BroadcastTo)
    clone = _method(messages.Clone)
    contiguous = _method(messages.Contiguous)
    diagonal = _method(messages.Diagonal)
    narrow = _method(messages.Narrow)
    split = _method(messages.Split)
    squeeze = _method(messages.Squeeze)
    transpose = _method(messages.Transpose)
    unsqueeze = _method(messages.Unsqueeze)
    abs = _method(messages.Abs)
    clamp = _method(messages.Clamp)
    conj = _method(messages.Conj)
    exp = _method(messages.Exp)
    log = _method(messages.Log)
    masked_fill = _method(messages.MaskedFill)
    relu = _method(messages.Relu)
    round = _method(messages.Round)
    sigmoid = _method(messages.Sigmoid)
    sqrt = _method(messages.Sqrt)
    square = _method(messages.Square)
    tanh = _method(messages.Tanh)
    sum = _method(messages.Sum)
    mean = _method(messages.Mean)
    prod = _method(messages.Prod)
    amax = _method(messages.Amax)
    amin = _method(messages.Amin)
    argmax = _method(messages.Argmax)
    argmin = _method(messages.Argmin)
    var = _method(messages.Var)
    std = _method(messages.Std)
    all = _method(messages.All)
    any = _method(messages.Any)
    logsumexp = _method(messages.Logsumexp)
    cumsum = _method(messages.Cumsum)
    cumprod = _method(messages.Cumprod)
    log_softmax = _method(messages.LogSoftmax)
    softmax = _method(messages.Softmax)
    argsort = _method(messages.Argsort)
    sort = _method(messages.Sort)
    topk = _method(messages.Topk)
    gather = _method(messages.Gather)
    index_select = _method(messages.IndexSelect)
