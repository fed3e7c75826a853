"""Sharing arrays with other libraries, by DLPack and `__cuda_array_interface__`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from baracuda_actor import _lane
from baracuda_actor._lane import Program
from baracuda_actor.backend import Backend
from baracuda_actor.jobs import no_work
from baracuda_actor.lanes import Lanes
from baracuda_actor.sharing import Lender, Loan, is_read_only
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Request, dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import ALIGNMENT, Layout

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_PLACES = {_CPU: "cpu", _CUDA_HOST: "cpu", _CUDA: "cuda:{}", _CUDA_MANAGED: "cuda:{}"}
_DEFAULT_STREAMS = (None, 0, 1)
_PER_THREAD_STREAM = 2
_UNSHAREABLE = "negative strides and 4-bit values cannot be shared; `clone` or `cast`"
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_CODES |= {"float8_e4m3fn": 10, "float8_e5m2": 12}
_TYPE_CODES = {name: _CODES.get(name, _CODES.get(name.rstrip("0123456789"))) for name in dtypes.ALL}


class FromDlpack(Request):
    """Stands for the other library's writes, which every use of its array must follow."""

    in_place = True


class Foreign(NamedTuple):
    """Another library's array."""

    lender: Lender
    address: int
    layout: Layout
    stream: int | None = None
    """A stream whose work must still be waited for."""


def device_of(device: str) -> tuple[int, int]:
    kind, _, ordinal = device.partition(":")
    return (_CPU, 0) if kind == "cpu" else (_CUDA, int(ordinal))


def dlpack_type(dtype: dtypes.DType) -> tuple[int, int]:
    if dtypes.packing_of(dtype):
        raise BufferError("DLPack has no packed rows; share `ops.gguf_dequantize(weight)`")
    if dtypes.name_of(dtype) in dtypes.NIBBLES:
        raise BufferError(_UNSHAREABLE)
    return _TYPE_CODES[dtypes.name_of(dtype)] or 0, dtypes.bits(dtype)


def array_interface(device: str, layout: Layout) -> dict[str, Any]:
    """All of `__cuda_array_interface__` but its data."""
    if device_of(device)[0] != _CUDA:
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
    if layout.dtype.isbuiltin != 1:
        raise BufferError(f"only DLPack can describe {layout.dtype}")
    strides = tuple(stride * layout.dtype.itemsize for stride in layout.strides)
    return {
        "version": 3,
        "shape": layout.shape,
        "typestr": layout.dtype.str,
        "strides": None if layout.is_contiguous else strides,
    }


def receive(array: Any, device: str, stream: int) -> Foreign:
    """Asks for an array's memory, in such a way that the stream follows its writes."""
    kind, _ = device_of(device)
    if isinstance(array, np.ndarray) and np.ma.is_masked(array):
        raise InvalidRequestError("the array has masked values; use its `filled()`")
    if kind == _CPU and isinstance(array, np.ndarray | np.generic):
        array = np.asarray(array)  # NumPy's own DLPack lacks bfloat16 and float8.
        return _from_interface(array, array.__array_interface__, array.dtype)
    if hasattr(array, "__dlpack_device__"):
        theirs, number = map(int, array.__dlpack_device__())
        place = _PLACES.get(theirs, f"a device of DLPack's type {theirs}").format(number)
        if place != device:
            raise InvalidRequestError(
                f"the array is on {place}, and the service on {device}; "
                "`await gpu.upload(array)` copies from the host"
            )
        return _from_dlpack(array, stream or None)
    if kind == _CUDA and hasattr(array, "__cuda_array_interface__"):
        interface = array.__cuda_array_interface__
        return _from_interface(array, interface, np.dtype(interface["typestr"]))
    raise InvalidRequestError(f"a {type(array).__name__} is not an array on {device}")


def _from_dlpack(array: Any, stream: int | None) -> Foreign:
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # The standard's way to find that a producer predates versions.
        capsule = array.__dlpack__(stream=stream)
    keeper, address, (code, bits, lanes), shape, strides, read_only = _lane.from_dlpack(capsule)
    for name in (name for name, ours in _TYPE_CODES.items() if ours == code and lanes == 1):
        if dtypes.bits(dtype := dtypes.named(name)) == bits:
            strides = strides and tuple(_signed(stride, dtype.itemsize) for stride in strides)
            return _foreign(Lender(keeper, read_only), address, shape, strides, dtype)
    raise InvalidRequestError(f"DLPack's type {code} of {bits} bits is not supported")


def _signed(stride: int, itemsize: int) -> int:
    """A negative stride comes out huge from a producer that divides its bytes as unsigned."""
    return ((stride * itemsize + 2**63) % 2**64 - 2**63) // itemsize


def _from_interface(array: object, interface: dict[str, Any], dtype: dtypes.DType) -> Foreign:
    (address, read_only), strides = interface["data"], interface.get("strides")
    dtypes.require(dtype, dtypes.ALL, "the array")
    uneven = strides is not None and any(stride % dtype.itemsize for stride in strides)
    if not dtype.isnative or uneven or interface.get("mask") is not None:
        raise InvalidRequestError("the array is swapped, masked or unevenly strided; copy it")
    strides = strides and tuple(stride // dtype.itemsize for stride in strides)
    ours = dtypes.named(dtypes.name_of(dtype))
    foreign = _foreign(Lender(array, read_only), address, tuple(interface["shape"]), strides, ours)
    return foreign._replace(stream=interface.get("stream"))


def _foreign(
    lender: Lender, address: int, shape: Any, strides: Any, dtype: dtypes.DType
) -> Foreign:
    layout = Layout.dense(shape, dtype).checked()
    if address % dtype.itemsize and layout.size:
        raise InvalidRequestError(f"the array is not aligned for {dtype}; copy it")
    return Foreign(lender, address, layout._replace(strides=strides or layout.strides))


def _follow(stream: int, backend: Backend, lane: int) -> None:
    if stream == _PER_THREAD_STREAM:  # On the lane's thread, that number names another stream.
        backend.wait_for_others(True)
    else:
        backend.follow_stream(stream, lane)


class Interop:
    def __init__(self, owner: Any, lanes: Lanes) -> None:
        self._owner = owner
        self._lanes = lanes
        self._arrival = no_work(FromDlpack())

    def device(self) -> tuple[int, int]:
        return device_of(self._owner.device)

    def borrow(self, array: Any) -> Tensor:
        if isinstance(array, Tensor) and array.owner is self._owner:
            return array
        lanes, lane = self._lanes, self._lanes.topology.imports
        lanes.check_room(lane)
        lender, address, layout, stream = receive(
            array, self._owner.device, lanes.backend.stream(lane)
        )
        program = self._arrival
        if stream is not None:
            wait = partial(_follow, stream, lanes.backend, lane)
            program = Program(FromDlpack(), lambda *_: wait(), blocks=True, writes=1)
        skipped = address % ALIGNMENT
        handle = lanes.group.borrow(address - skipped, lender)
        # No deadline applies: withdrawing this would lose the order against the other library.
        lanes.group.post(lane, program, [handle], [], (), 0)
        return Tensor(layout._replace(offset=skipped // layout.dtype.itemsize), handle, self._owner)

    def capsule(self, tensor: Tensor, stream: Any, versioned: bool) -> object:
        dtype, read_only = dlpack_type(tensor.dtype), is_read_only(tensor)
        if min(tensor.strides, default=0) < 0:
            raise BufferError(_UNSHAREABLE)
        if read_only and not versioned:
            raise BufferError("only version 1 of DLPack can say that the tensor is read-only")
        loan = self._lend(tensor, any_stream=stream not in _DEFAULT_STREAMS)
        layout = (loan.address + tensor.layout.byte_offset, self.device(), dtype, tensor.shape)
        return _lane.to_dlpack(loan, *layout, tensor.strides, versioned, read_only)

    def interface(self, tensor: Tensor) -> tuple[Loan, dict[str, Any]]:
        interface = array_interface(self._owner.device, layout := tensor.layout)
        loan = self._lend(tensor, any_stream=True)
        address = loan.address + layout.byte_offset if layout.size else 0
        return loan, interface | {"data": (address, is_read_only(tensor))}

    def _lend(self, tensor: Tensor, *, any_stream: bool) -> Loan:
        """A ready tensor is valid on every stream. Any thread may ask."""
        if tensor.handle.pending():
            raise BufferError("the tensor is pending; share `await tensor` instead")
        if (failure := tensor.handle.failure) is not None:
            raise failure.error()
        loan = Loan(tensor.handle, self._lanes.backend, any_stream=any_stream)
        if self._lanes.is_stopped:  # Checked last, since closing spares only what is pinned.
            self._lanes.raise_refusal()
        return loan
