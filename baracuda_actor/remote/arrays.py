"""Other libraries' device arrays, to and from a worker. Each crossing is a copy on the device."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

import anyio.to_thread

from baracuda_actor import _lane, janitor
from baracuda_actor.interop import Foreign, array_interface, device_of, dlpack_type, receive
from baracuda_actor.remote import exportable
from baracuda_actor.remote.channel import Parcel
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.wire.errors import encode_error
from baracuda_protocol.wire.messages import Export, Form, Import

if TYPE_CHECKING:
    from baracuda_actor.remote.link import Link

EXPORT_TIME = 60.0
_DEFAULT_STREAM = 1


class _Copy:
    """Keeps an export for its consumer, whose last work may still be running when it lets go."""

    def __init__(self, mapping: exportable.Mapped) -> None:
        janitor.start()
        self.address, self._unmap = mapping.address, partial(type(mapping).wait_for_users, mapping)

    def __del__(self, later: Any = janitor.later) -> None:
        later(vars(self).pop("_unmap"))


class DeviceArrays:
    def __init__(self, link: "Link") -> None:
        self._link, self._line = link, link.line

    def device(self) -> tuple[int, int]:
        return device_of(self._link.device)

    def borrow(self, array: Any) -> Tensor:
        link, line = self._link, self._line
        if isinstance(array, Tensor) and array.owner is cast(object, link):
            return array
        line.check_open()
        line.check_room()
        if line.hello.clock is not None:
            raise InvalidRequestError("the worker may be on another machine; upload a host array")
        foreign = receive(array, link.device, 0 if link.device == "cpu" else _DEFAULT_STREAM)
        number = link.reserve(1)
        line.post_later(partial(anyio.to_thread.run_sync, _offer, link.device, foreign, number))
        line.posted += 1
        return link.tensor(Layout.dense(foreign.layout.shape, foreign.layout.dtype), number)

    def capsule(self, tensor: Tensor, stream: Any, versioned: bool) -> object:
        dtype, copy = dlpack_type(tensor.dtype), self._fetch(tensor)
        strides = Layout.dense(tensor.shape, tensor.dtype).strides
        where = (copy.address, self.device(), dtype, tensor.shape, strides)
        return _lane.to_dlpack(copy, *where, versioned, False)

    def interface(self, tensor: Tensor) -> tuple[object, dict[str, Any]]:
        layout = Layout.dense(tensor.shape, tensor.dtype)
        interface = array_interface(self._link.device, layout)
        # Its consumers keep only the tensor alive, so a tensor cannot let go of an earlier copy.
        copies = [*getattr(tensor, "_loan", ()), self._fetch(tensor)]
        return copies, interface | {"data": (copies[-1].address if layout.size else 0, False)}

    def _fetch(self, tensor: Tensor) -> _Copy:
        if not self._link.done(tensor):
            raise BufferError("the tensor is pending; share `await tensor` instead")
        if self._line.hello.clock is not None:
            raise BufferError("the worker may be on another machine; use `await tensor.numpy()`")
        export = Export(place=tensor.handle.place, form=Form.of(tensor.layout), files=1)
        parcel = self._line.ask_aside(export, EXPORT_TIME)
        size = parcel.message.value
        return _Copy(exportable.open_exported(self._link.device, parcel.attached(), size))


def _offer(device: str, foreign: Foreign, number: int) -> Parcel:
    """Copies all the bytes between an array's first element and its last."""
    layout = foreign.layout
    first, end = layout.reach() if layout.size else (0, 0)
    size, form = (end - first) * layout.dtype.itemsize, Form.of(layout._replace(offset=-first))
    try:
        mapping, file = exportable.create(device, size)
        mapping.fill(foreign.address + first * layout.dtype.itemsize, size, foreign.stream is None)
    except Exception as error:
        return Parcel(Import(storage=number, form=form, length=0, error=encode_error(error)))
    return Parcel(Import(storage=number, form=form, length=mapping.size, files=1), file=file)
