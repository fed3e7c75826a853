"""The bases of ops that users define from CUDA C++. Each op is a subclass with its own fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from pydantic import ConfigDict, validate_call, with_config

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request
from baracuda_protocol.rules import layouts_of
from baracuda_protocol.shape import check_fits


class Expression(Pointwise):
    accepts = dtypes.NUMBERS | dtypes.BOOL
    rounds_scalars = False
    text: ClassVar[str]
    output: ClassVar[DType | None]

    def result_dtype(self) -> DType:
        return self.common_dtype() if self.output is None else self.output


@with_config(extra="forbid")
@dataclass(frozen=True)
class TensorMap:
    """Declares a tensor that a kernel takes as a `baracuda::TensorMap`, to load by TMA.

    `box` is the shape of one load, and `swizzle` is 0 or the bytes in its rows. With a `window` it
    is an im2col map, whose box is a number of pixels and one of channels.
    """

    dtype: str
    box: tuple[int, ...]
    _: KW_ONLY
    swizzle: int = 0
    window: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    stride: tuple[int, ...] = ()


# Building a validator reads the metadata of every installed package, so none is built on import.
_validated = validate_call(config=ConfigDict(defer_build=True, title="TensorMap"))
TensorMap.__init__ = _validated(TensorMap.__init__)  # type: ignore[method-assign]


class SourceOp(Request):
    text: ClassVar[str]
    declared: ClassVar[Mapping[str, DType]]
    tensor_maps: ClassVar[Mapping[str, TensorMap]]
    out_rule: ClassVar[Callable[..., Any]]
    grid_rule: ClassVar[Callable[..., Any] | None]
    threads: ClassVar[int | Sequence[int]]
    shared_bytes: ClassVar[int]

    @classmethod
    def op_name(cls) -> str:
        return cls.__name__

    def infer(self) -> Sequence[Layout]:
        for name, value in vars(self).items():
            dtype = self.declared[name]
            if isinstance(value, Operand):
                dtypes.require(value.dtype, frozenset({dtypes.name_of(dtype)}), name)
            elif dtypes.kind(dtypes.of_scalar(value)) > dtypes.kind(dtype):
                raise InvalidRequestError(f"{name} is declared as {dtype}, which {value} is not")
        return layouts_of(type(self).out_rule(*self.tensors()))

    def check_scalars(self) -> None:
        for name in self.scalar_names():
            check_fits(getattr(self, name), self.declared[name])
