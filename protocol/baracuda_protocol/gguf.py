"""Ops on weights that stay in GGUF's block formats.

An element of a packed tensor is a whole row of weights, and its dtype names the format and the
row's length. So every view of one is valid, and none can cut a block or change its meaning.
"""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.block_formats import FORMATS, MAX_COLUMNS, Packing
from baracuda_protocol.dtypes import FLOATS, DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, shared_dtype

MAX_INTEGER_ROWS = 8
"""Up to so many rows of input are rounded to 8 bits. More are multiplied as halves."""


def require_packed(tensor: Operand, what: str = "weight") -> Packing:
    packing = dtypes.packing_of(tensor.dtype)
    if packing is None:
        raise InvalidRequestError(
            f"{what} is {tensor.dtype}, not packed; "
            '`await gpu.upload(blocks, "Q4_0")` makes a packed weight of GGUF blocks'
        )
    return packing


def packed_dtype(name: str, shape: Shape, dtype: DType) -> DType:
    """For an array of a file's blocks, whose last dimension is the bytes of a row."""
    if name not in FORMATS:
        raise InvalidRequestError(
            f"block format {name} is not supported; use one of {', '.join(FORMATS)}"
        )
    if dtypes.name_of(dtype) != "uint8" or not shape:
        raise InvalidRequestError(f"{name} blocks must be rows of uint8, not {dtype} {shape}")
    format = FORMATS[name]
    blocks, rest = divmod(shape[-1], format.file_bytes)
    if rest:
        raise InvalidRequestError(
            f"a row of {shape[-1]} bytes ends in a cut-off block: "
            f"those of {name} have {format.file_bytes} bytes"
        )
    if not 0 < blocks * format.weights <= MAX_COLUMNS:
        raise InvalidRequestError(f"a row of {name} blocks must hold 1 to 2**30 weights")
    return dtypes.named(Packing(format, blocks * format.weights).name)


def half_for(dtype: DType) -> DType:
    """In which tensor cores multiply an input of this dtype by packed weights."""
    return dtype if dtypes.name_of(dtype) in dtypes.HALVES else dtypes.named("bfloat16")


@message
class GgufPack(Request):
    """Rows of a file's blocks as a packed tensor, which `upload` asks for."""

    family = "shape"
    blocks: Operand
    format: str

    def infer(self) -> Sequence[Layout]:
        dtype = packed_dtype(self.format, self.blocks.shape, self.blocks.dtype)
        return [Layout.dense(self.blocks.shape[:-1], dtype)]


@message
class GgufDequantize(Request):
    """The values of a [packed weight](quantised.md), with its columns as a new last dimension.

    They are float32, which holds them exactly, unless `dtype` says otherwise.
    """

    family = "blas"
    needs_handle = False
    weight: Operand
    dtype: DTypeField | None = None

    def infer(self) -> Sequence[Layout]:
        dtype = dtypes.named("float32") if self.dtype is None else self.dtype
        dtypes.require(dtype, FLOATS, "dtype")
        return [Layout.dense((*self.weight.shape, require_packed(self.weight).columns), dtype)]


@message
class GgufLinear(Request):
    """`input @ weight.T + bias` for a [packed weight](quantised.md), with sums in float32.

    Up to 8 rows of `input` are first rounded to 8 bits, in blocks of 32. With more, both sides
    are rounded to float16 if `input` is that, and else to bfloat16. `bias` broadcasts to the
    result, so it can be a residual.
    """

    family = "blas"
    needs_handle = False
    input: Operand
    weight: Operand
    bias: Operand | None = None

    def infer(self) -> Sequence[Layout]:
        columns = require_packed(self.weight).columns
        dtype = shared_dtype(FLOATS, input=self.input, bias=self.bias)
        if self.weight.ndim != 1 or self.input.shape[-1:] != (columns,):
            raise InvalidRequestError(
                f"an input of shape {self.input.shape} does not fit "
                f"packed weights of shape {(*self.weight.shape, columns)}"
            )
        shape = (*self.input.shape[:-1], *self.weight.shape)
        if self.bias is not None:
            self.bias.layout.broadcast_to(shape)
        return [Layout.dense(shape, dtype)]
