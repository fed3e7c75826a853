"""BLAS on vectors. Those that write in place take any shape, if all their tensors have it."""

from collections.abc import Sequence
from typing import ClassVar

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, FLOATS, DType
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Value
from baracuda_protocol.in_place import check_writable
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, MultiResult, Request, message, shared_dtype


def check_factors(request: Request, dtype: DType, *, of_any_shape: bool = False) -> None:
    """Its per-call fields, each a number or a 0-d tensor, must be able to multiply `dtype`."""
    for name in sorted(request.per_call):
        value = getattr(request, name)
        is_tensor = isinstance(value, Operand)
        own = value.dtype if is_tensor else dtypes.of_scalar(value)
        dtypes.require(own, dtypes.NUMBERS | dtypes.BOOL, name)
        if is_tensor and value.ndim and not of_any_shape:
            raise InvalidRequestError(f"{name} has shape {value.shape}, but must be one number")
        if dtypes.kind(own) > dtypes.kind(dtype):
            raise InvalidRequestError(f"{name} is {own}, which does not fit {dtype}")


def _arrays_of(request: Request) -> dict[str, Operand]:
    fields = vars(request).items()
    return {n: x for n, x in fields if isinstance(x, Operand) and n not in request.per_call}


def _shared_layout(request: Request) -> Layout:
    """That of its first tensor, whose shape and dtype the others must have."""
    first, *others = (arrays := _arrays_of(request)).values()
    check_factors(request, shared_dtype(FLOATS | COMPLEX, **arrays))
    if any(other.shape != first.shape for other in others):
        shapes = " and ".join(f"{name} {x.shape}" for name, x in sorted(arrays.items()))
        raise InvalidRequestError(f"the shapes of {shapes} differ")
    return first.layout


class Combination(Pointwise):
    """Its arrays have one dtype, and its factors are not rounded to that."""

    family = "blas"
    needs_handle = False
    accepts = FLOATS | COMPLEX

    def common_dtype(self) -> DType:
        return shared_dtype(self.accepts, **_arrays_of(self))

    def operand_dtype(self, name: str) -> DType:
        common = self.common_dtype()
        return dtypes.widened(common) if name in self.per_call else common

    def infer(self) -> Sequence[Layout]:
        check_factors(self, self.common_dtype())
        return super().infer()


class _Write(Combination):
    in_place = True
    functor: ClassVar[str]
    order: ClassVar[tuple[str, ...]]
    """The functor's. The destination leads, as the runtime needs, though BLAS lists it last."""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name in self.order:
            fields[name] = fields.pop(name)

    def function(self) -> str:
        return self.functor

    def infer(self) -> Sequence[Layout]:
        check_writable(target := _shared_layout(self))
        return [target]


@message
class Axpy(_Write):
    """`y += alpha * x`. It gives `y`."""

    functor, order = "Add", ("y", "x", "alpha")
    alpha: Value
    x: Operand
    y: Operand


@message
class Scal(_Write):
    """`x *= alpha`. It gives `x`."""

    functor, order = "Mul", ("x", "alpha")
    alpha: Value
    x: Operand


@message
class Copy(_Write):
    """Copies `x` into `y`, and gives `y`."""

    functor, order = "Assign", ("y", "x")
    x: Operand
    y: Operand


@message
class _Exchange(Composite, MultiResult):
    family = "blas"
    needs_handle = False
    in_place = True
    destinations = 2
    x: Operand
    y: Operand

    def infer(self) -> Sequence[Layout]:
        for target in (targets := [_shared_layout(self), self.y.layout]):
            check_writable(target)
        return targets


class Swap(_Exchange):
    """Exchanges the values of `x` and `y`, and gives both."""


@message
class Rot(_Exchange):
    """The plane rotation `x, y = c * x + s * y, c * y - conj(s) * x`, in place. It gives both."""

    c: Value
    s: Value


@message
class Measure(Request):
    """One number from a vector, as a 0-d tensor."""

    family = "blas"
    needs_handle = False
    x: Operand

    def result_dtype(self) -> DType:
        return dtypes.real_of(self.x.dtype)

    def infer(self) -> Sequence[Layout]:
        if _shared_layout(self).ndim != 1:
            raise InvalidRequestError(f"x has shape {self.x.shape}, which is not a vector")
        return [Layout.dense((), self.result_dtype())]


@message
class Dot(Measure):
    """The sum of `x * y`. With `conjugate`, `x` is conjugated."""

    y: Operand
    conjugate: bool = False

    def result_dtype(self) -> DType:
        return self.x.dtype


class Nrm2(Measure):
    """The Euclidean norm. Its squares neither overflow nor underflow."""


class Asum(Measure):
    """The sum of `|re| + |im|`."""


class Extreme(Measure):
    sign: ClassVar[int]

    def result_dtype(self) -> DType:
        if not self.x.layout.size:
            raise InvalidRequestError("x is empty")
        return dtypes.named("int64")


class Iamax(Extreme):
    """The first index, from 0, of NaN or else of the largest `|re| + |im|`."""

    sign = 1


class Iamin(Extreme):
    """The first index, from 0, of NaN or else of the smallest `|re| + |im|`."""

    sign = -1
