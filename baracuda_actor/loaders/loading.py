"""Streams a model file to the device, one tensor at a time."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import anyio.to_thread
import numpy as np

from baracuda_actor.frontend import Frontend
from baracuda_actor.host import Host
from baracuda_actor.loaders import safetensors_file
from baracuda_actor.loaders.contents import Contents, Entry
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Cast, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import as_dtype

_Progress: TypeAlias = Callable[[int, int], object]


class Weights(dict[str, Tensor]):
    """The tensors of a model file by name, in the file's order, with its `metadata`."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        super().__init__()
        self.metadata = metadata


async def load_safetensors(
    gpu: Frontend,
    path: str | os.PathLike[str],
    *,
    dtype: Any = None,
    progress: _Progress | None = None,
) -> Weights:
    """The tensors of a safetensors file, ready on the device of a service or a session.

    Floats of 16 bits or more are converted to any `dtype`. `progress(done, total)` is called with
    counts of the file's bytes, before the first tensor and after each.
    """
    return await _load(gpu._running(), Path(path), safetensors_file.read, _float(dtype), progress)


async def load_gguf(
    gpu: Frontend, path: str | os.PathLike[str], *, progress: _Progress | None = None
) -> Weights:
    """The tensors of a GGUF file, ready on the device of a service or a session.

    Shapes are outermost first, as in PyTorch, and quantised tensors become packed weights.
    `progress` is as for `load_safetensors`.
    """
    return await _load(gpu._running(), Path(path), _read_gguf, None, progress)


def _float(dtype: Any) -> DType | None:
    if dtype is None:
        return None
    try:
        dtypes.require(found := as_dtype(dtype), dtypes.FLOATS, "dtype")
    except ValueError as error:
        raise InvalidRequestError(f"load_safetensors: {error}") from None
    return found


def _read_gguf(path: Path) -> Contents:
    try:
        from baracuda_actor.loaders import gguf_file
    except ModuleNotFoundError as error:
        error.add_note("load_gguf needs `pip install baracuda-actor[gguf]`")
        raise
    return gguf_file.read(path)


async def _load(
    owner: Host,
    path: Path,
    read: Callable[[Path], Contents],
    dtype: DType | None,
    progress: _Progress | None,
) -> Weights:
    owner.check_open()
    try:
        entries, metadata = await anyio.to_thread.run_sync(read, path, abandon_on_cancel=True)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"cannot load {path}: {error}") from None
    weights, window, report = Weights(metadata), _Window(path), progress or (lambda *_: None)
    done, total = 0, sum(entry.size for entry in entries)
    try:
        report(done, total)
        for entry in entries:
            await anyio.to_thread.run_sync(window.move_to, entry)
            weights[entry.name] = await _upload(owner, window.array, entry.block_format, dtype)
            done += entry.size
            report(done, total)
        await anyio.to_thread.run_sync(window.close)
    except BaseException:
        weights.clear()  # The traceback would keep them on the device.
        raise
    return weights


async def _upload(
    owner: Host, array: Array, block_format: str | None, dtype: DType | None
) -> Tensor:
    """The device converts, since NumPy holds the GIL to convert bfloat16."""
    if block_format is not None:
        return await (await owner.transfers.upload_blocks(array, block_format))
    tensor = await owner.transfers.upload(array, None)
    if dtype is not None and dtypes.name_of(tensor.dtype) in dtypes.FLOATS:
        tensor = await owner.send(Cast(tensor, dtype))
    return await tensor


class _Window:
    """Maps one tensor of a file at a time, so that the pages of the others are let go.

    Both mapping and unmapping block. The pages themselves are read by the threads that upload.
    """

    array: Array

    def __init__(self, path: Path) -> None:
        self._path = path

    def move_to(self, entry: Entry) -> None:
        if entry.size:
            self.array = np.memmap(self._path, entry.dtype, "r", entry.start, entry.shape)
        else:
            self.array = np.empty(entry.shape, entry.dtype)

    def close(self) -> None:
        self.array = np.empty(0)
