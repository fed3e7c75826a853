"""What a message knows of a tensor."""

from typing import Any

from pydantic_core import CoreSchema, core_schema

from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout, Shape


class Operand:
    """A layout, a handle to the storage, and the owner to which that handle means something."""

    __slots__ = ("__weakref__", "handle", "layout", "owner")

    def __init__(self, layout: Layout, handle: Any, owner: Any = None) -> None:
        self.layout = layout
        self.handle = handle
        self.owner = owner

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        """The step of each dimension, in elements."""
        return self.layout.strides

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    def over(self, handle: Any) -> "Operand":
        """The same layout over another handle, with no owner."""
        return Operand(self.layout, handle)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
        return core_schema.custom_error_schema(
            core_schema.is_instance_schema(cls),
            custom_error_type="tensor_type",
            custom_error_message="Input should be a Tensor; `await gpu.upload(array)` makes one",
        )


class Number(Operand):
    """A Python number that lives on the device. It promotes as a number, not as a tensor."""

    __slots__ = ()

    @property
    def python_type(self) -> type:
        return type(self.dtype.type().item())

    def over(self, handle: Any) -> Operand:
        return Number(self.layout, handle)
