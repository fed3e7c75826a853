"""What may be uploaded and downloaded, and in what form, whichever way the bytes then travel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import anyio
import numpy as np

from baracuda_actor.failure import Failure
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Cast, Contiguous, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError, ServiceClosedError
from baracuda_protocol.gguf import GgufPack, packed_dtype

if TYPE_CHECKING:
    from baracuda_actor.host import Host


class Underway(Protocol):
    """An upload that has yet to read its array."""

    async def end(self) -> Failure | None: ...

    def give_up(self) -> None: ...


class Mover(ABC):
    def __init__(self, owner: "Host") -> None:
        self._owner = owner
        self._downloading = 0
        self._is_closing = False

    @abstractmethod
    async def _upload(self, array: Array, dtype: DType, on_disk: bool) -> Tensor:
        """`dtype` is one that NumPy can convert to."""

    @abstractmethod
    async def _download(self, tensor: Tensor, out: Array, is_callers: bool) -> None:
        """The tensor is row-major, and of whole bytes."""

    async def upload(self, data: Any, dtype: DType | None) -> Tensor:
        self._owner.check_open()
        array = host_array(data)
        dtype = dtypes.named(dtypes.name_of(array.dtype)) if dtype is None else dtype
        if array.dtype != dtype and (dtypes.packing_of(dtype) or dtypes.packing_of(array.dtype)):
            raise InvalidRequestError("upload: packed rows cannot be converted from or to numbers")
        if array.dtype.kind == "c" and not dtypes.is_complex(dtype):
            raise InvalidRequestError(f"upload: {dtype} would lose the imaginary parts")
        name = dtypes.name_of(dtype)
        if name in dtypes.NIBBLES or (name in dtypes.FLOAT8 and array.dtype != dtype):
            # The device packs and saturates, which NumPy does not.
            wide = await self._upload(array, dtypes.named("float32"), isinstance(data, np.memmap))
            narrow: Tensor = await self._owner.send(Cast(wide, dtype))
            return narrow
        return await self._upload(array, dtype, isinstance(data, np.memmap))

    async def upload_blocks(self, data: Any, format: str) -> Tensor:
        array = host_array(data)
        packed_dtype(format, array.shape, array.dtype)  # A refusal should not wait for the copy.
        packed: Tensor = await self._owner.send(GgufPack(await self.upload(data, None), format))
        return packed

    async def start_upload(
        self, data: Array, let_go: Callable[[], None] | None
    ) -> tuple[Tensor, Underway | None]:
        """A pending tensor, and its upload if that has not yet done with `data`.

        Those end in order. One may call `let_go` from its lane, before the loop can know.
        """
        return await self.upload(data, None), None

    async def download(self, tensor: Tensor, out: Array | None) -> Array:
        self._owner.check_open()
        if self._is_closing:
            raise ServiceClosedError("the service is closing")
        self._downloading += 1
        try:
            return await self._download_any(tensor, out)
        finally:
            self._downloading -= 1

    async def finish_downloads(self) -> None:
        """Those under way have yet to post their copies, which a closed service would refuse."""
        self._is_closing = True
        while self._downloading:
            await anyio.sleep(0.001)

    async def _download_any(self, tensor: Tensor, out: Array | None) -> Array:
        is_callers = out is not None
        if out is None:
            out = np.empty(tensor.shape, tensor.dtype)
        elif not _can_hold(out, tensor):
            raise InvalidRequestError(
                f"out must be a writable array of shape {tensor.shape} and dtype {tensor.dtype}"
            )
        if dtypes.name_of(tensor.dtype) in dtypes.NIBBLES:
            unpacked = await self._owner.send(Cast(tensor, "int8"))
            np.copyto(out, await self._download_any(unpacked, None), casting="unsafe")
        elif tensor.layout.is_contiguous:
            await self._download(tensor, out, is_callers)
        else:
            await self._download(await self._owner.send(Contiguous(tensor)), out, is_callers)
        return out


def host_array(data: Any) -> Array:
    if isinstance(data, Tensor):
        raise InvalidRequestError("upload: this is a tensor already")
    if hasattr(data, "mask") and np.ma.is_masked(data):
        raise InvalidRequestError("upload: masked values have no meaning here; use `.filled(x)`")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InvalidRequestError(f"upload: the rows do not form an array: {error}") from None
    except TypeError as error:
        if not hasattr(data, "__dlpack__"):
            raise
        raise InvalidRequestError(
            f"upload: NumPy cannot read this array ({error}); `gpu.from_dlpack` takes one that is "
            "on the service's device, and any other must first be a host array of a NumPy dtype"
        ) from None
    is_ours = dtypes.name_of(array.dtype) in dtypes.STORABLE or dtypes.packing_of(array.dtype)
    if array.dtype.kind not in "biufc" and not is_ours:
        raise InvalidRequestError(f"upload: expected numbers, but the dtype is {array.dtype}")
    return array


def _can_hold(out: object, tensor: Tensor) -> bool:
    if not isinstance(out, np.ndarray):
        return False
    return out.flags.writeable and (out.shape, out.dtype) == (tensor.shape, tensor.dtype)
