"""A frame is a header, a JSON array of messages, and the bytes that those messages carry."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from baracuda_protocol.encoding import first_problem
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.wire.messages import Model

MAGIC = b"BRCD"
VERSION = 1
MAX_TEXT = 8 * 2**20
MAX_DATA = 8 * 2**20
MAX_MESSAGES = 1024

Outgoing: TypeAlias = Model | dict[str, Any]
"""Frequent messages are sent as plain fields, since building a model takes as long as the rest."""

_HEADER = struct.Struct("<4sIII")


class ProtocolError(InvalidRequestError):
    """The other end has broken the rules, so the connection ends."""


@cache
def adapter_of(kinds: Any) -> TypeAdapter[list[Model]]:
    """For the JSON of a frame whose messages are of this union."""
    limits = Field(max_length=MAX_MESSAGES, fail_fast=True)
    return TypeAdapter(Annotated[list[Annotated[kinds, Field(discriminator="kind")]], limits])


def text_of(message: Outgoing) -> bytes:
    try:
        text = to_json(message)
    except ValueError as error:
        raise InvalidRequestError(f"the request cannot be sent: {error}") from None
    if len(text) + len(b"[]") > MAX_TEXT:
        raise InvalidRequestError(
            f"the request takes {len(text):,} bytes; {MAX_TEXT:,} may be sent"
        )
    return text


def check_readable(value: Any) -> None:
    """For a field that is a user's data, since a frame that cannot be read ends its connection."""
    try:
        from_json(to_json([{"field": value}]))
    except ValueError as error:
        raise InvalidRequestError(
            f"the request is nested too deeply, or has too long a number: {error}"
        ) from None


def frame(texts: Sequence[bytes], data: Sequence[bytes]) -> bytes:
    text = b"[%b]" % b",".join(texts)
    return b"".join([_HEADER.pack(MAGIC, VERSION, len(text), sum(map(len, data))), text, *data])


class Decoder:
    """Takes a stream's bytes as they come. It never holds more than one frame and one read."""

    def __init__(self, kinds: Any) -> None:
        self._validate = adapter_of(kinds).validator.validate_json
        self._buffer = bytearray()

    @property
    def is_mid_frame(self) -> bool:
        return bool(self._buffer)

    def feed(self, received: bytes) -> list[tuple[Model, bytes]]:
        """Each message that is now whole, with its data."""
        buffer, whole = self._buffer, []
        buffer += received
        while len(buffer) >= _HEADER.size:
            middle, end = _bounds(buffer)
            if len(buffer) < end:
                break
            text, data = buffer[_HEADER.size : middle], bytes(buffer[middle:end])
            del buffer[:end]
            whole += self._messages(text, data)
        return whole

    def _messages(self, text: bytearray, data: bytes) -> list[tuple[Model, bytes]]:
        try:
            messages = self._validate(text)
        except ValidationError as error:
            raise ProtocolError(f"a frame is malformed: {first_problem(error)[:500]}") from None
        parts, end = [], 0
        for message in messages:
            start, end = end, end + message.__dict__.get("size", 0)
            parts.append((message, data[start:end]))
        if end != len(data):
            raise ProtocolError(f"a frame has {len(data)} bytes of data, and asks for {end}")
        return parts


def _bounds(buffer: bytearray) -> tuple[int, int]:
    """Where the first frame's JSON ends, and where its data does."""
    magic, version, text, data = _HEADER.unpack_from(buffer)
    if magic != MAGIC:
        raise ProtocolError("the other end does not speak baracuda-actor's protocol")
    if version != VERSION:
        raise ProtocolError(f"one end speaks version {version} of the protocol, and one {VERSION}")
    if text > MAX_TEXT or data > MAX_DATA:
        raise ProtocolError(
            f"a frame of {text:,} and {data:,} bytes is over the limits, {MAX_TEXT:,} of JSON and "
            f"{MAX_DATA:,} of data"
        )
    return _HEADER.size + text, _HEADER.size + text + data
