"""Makes one batch of several items, and each item's rows of a batch's results."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from baracuda_actor.host import Host
from baracuda_actor.pipelines.items import copying
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.pipelines.trees import CONSTANTS, Structure, flattened, unflatten
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Clone, Zeros, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.in_place import Assign
from baracuda_protocol.layout import Layout


class Column(NamedTuple):
    """One leaf of an item, once padded."""

    shape: tuple[int, ...]
    dtype: DType
    is_tensor: bool

    def layout(self, size: int) -> Layout:
        """That of a batch, once it is on the device."""
        return Layout.dense((size, *self.shape), dtypes.named(dtypes.name_of(self.dtype)))


class Kind(NamedTuple):
    """What the items of one batch have in common."""

    structure: Structure
    columns: tuple[Column, ...]


def kind_of(structure: Structure, leaves: Sequence[Array | Tensor], bucket: int | None) -> Kind:
    def column(leaf: Array | Tensor) -> Column:
        shape = (bucket, *leaf.shape[1:]) if bucket and leaf.shape else leaf.shape
        return Column(shape, leaf.dtype, isinstance(leaf, Tensor))

    return Kind(structure, tuple(map(column, leaves)))


def bucket_of(leaves: Sequence[Array | Tensor], buckets: Sequence[int]) -> int | None:
    lengths = {leaf.shape[0] for leaf in leaves if leaf.shape} if buckets else ()
    if not lengths:
        return None
    if len(lengths) > 1:
        raise InvalidRequestError(
            "with pad_to, an item's arrays must have the same first length, but their shapes are "
            + ", ".join(str(leaf.shape) for leaf in leaves)
        )
    (length,) = lengths
    if length > buckets[-1]:
        raise InvalidRequestError(
            f"the item's length is {length}, but the largest of pad_to is {buckets[-1]}"
        )
    return next(bucket for bucket in buckets if bucket >= length)


async def stack(owner: Host, kind: Kind, items: Sequence[Sequence[Any]], size: int) -> Any:
    """The `(args, kwargs)` of a batch. Its spare rows repeat an item: zeros may be bad data."""
    padded = [*items, *[items[-1]] * (size - len(items))]
    tensors = []
    for column, rows in zip(kind.columns, zip(*padded, strict=True), strict=True):
        if column.is_tensor:
            tensors.append(await _stack_tensors(owner, column, rows))
        else:
            nbytes = size * math.prod(column.shape) * column.dtype.itemsize
            array = await copying(nbytes, partial(_stack_arrays, column, rows))
            tensors.append(await owner.transfers.upload(array, None))
    return unflatten(kind.structure, iter(tensors))


def _stack_arrays(column: Column, rows: Sequence[Array]) -> Array:
    if not column.shape or min(map(len, rows)) == column.shape[0]:
        return np.array(rows, column.dtype)
    batch = np.zeros((len(rows), *column.shape), column.dtype)
    for place, row in enumerate(rows):
        batch[place, : len(row)] = row
    return batch


async def _stack_tensors(owner: Host, column: Column, rows: Sequence[Tensor]) -> Tensor:
    batch: Tensor = await owner.send(Zeros((len(rows), *column.shape), dtype=column.dtype))
    for place, row in enumerate(rows):
        await owner.send(Assign(_part(batch, place, row.shape), row))
    return batch


async def split(owner: Host, kind: Kind, count: int, results: Any) -> Sequence[Any]:
    """The results of each of the first `count` items, which share no memory."""
    structure, tensors = flattened(results, CONSTANTS)
    if any(column.is_tensor for column in kind.columns):
        columns: list[Any] = [await _tensor_rows(owner, tensor, count) for tensor in tensors]
    else:
        columns = [await _array_rows(tensor, count) for tensor in tensors]
    if structure is None:
        return list(columns[0])
    return [unflatten(structure, iter(rows)) for rows in zip(*columns, strict=True)]


async def _array_rows(tensor: Tensor, count: int) -> list[Array]:
    array = await _part(tensor, 0, (count, *tensor.shape[1:])).numpy()
    return await copying(array.nbytes, lambda: [array[i, ...].copy() for i in range(count)])


async def _tensor_rows(owner: Host, tensor: Tensor, count: int) -> list[Tensor]:
    await tensor
    rows = [await owner.send(Clone(_part(tensor, i, tensor.shape[1:]))) for i in range(count)]
    return [await row for row in rows]


def _part(batch: Tensor, row: int, shape: tuple[int, ...]) -> Tensor:
    """A view from that row on. Subscripts would fill the plan cache with one entry a row."""
    return view_of(
        batch, Layout.dense(shape, batch.dtype)._replace(offset=row * batch.layout.strides[0])
    )
