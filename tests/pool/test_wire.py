"""Frames, and the pages that specify them."""

import json
import socket
from typing import get_args

import anyio
import pytest

import baracuda_actor as ba
from baracuda_actor.loops import current_loop
from baracuda_actor.remote.channel import Channel
from baracuda_protocol.wire import frames, messages
from baracuda_protocol.wire.errors import MAX_TEXT, decode_error, encode_error
from baracuda_protocol.wire.frames import Decoder, ProtocolError, frame, text_of
from baracuda_protocol.wire.schema import json_schema
from tests.pool.raw_client import conversation, header
from tests.runtime.support import ROOT

PAGE = ROOT / "docs" / "wire-format.md"
SENT = [
    (messages.Upload(storage=0, length=3, size=3), b"abc"),
    (messages.Wait(question=1, storage=0), b""),
    (messages.Write(question=2, storage=0, start=0, length=2, size=2), b"\0\xff"),
]


def kinds_of(union):
    return {kind.model_fields["kind"].default for kind in get_args(union)}


def frame_of(parcels):
    return frame([text_of(message) for message, _ in parcels], [data for _, data in parcels])


def test_a_stream_may_be_split_at_any_byte():
    stream = frame_of(SENT) + frame_of([]) + frame_of(SENT[:1])
    splits = [[stream[:cut], stream[cut:]] for cut in range(len(stream))]
    for pieces in [*splits, [bytes([byte]) for byte in stream]]:
        decoder = Decoder(messages.ToWorker)
        assert [one for piece in pieces for one in decoder.feed(piece)] == [*SENT, SENT[0]]
        assert not decoder.is_mid_frame


def test_nothing_of_a_frame_is_given_until_it_is_whole():
    decoder = Decoder(messages.ToWorker)
    assert list(decoder.feed(frame_of(SENT)[:-1])) == [] and decoder.is_mid_frame


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (header(2, magic=b"GET "), "does not speak"),
        (header(2, version=2), "version 2 .* 1"),
        (header(frames.MAX_TEXT + 1), "over the limits"),
        (header(2, frames.MAX_DATA + 1), "over the limits"),
    ],
    ids=["magic", "version", "text", "data"],
)
def test_a_bad_header_is_refused_before_its_body_comes(start, cause):
    with pytest.raises(ProtocolError, match=cause):
        list(Decoder(messages.ToWorker).feed(start))


def test_a_message_that_no_frame_could_hold_is_not_sent():
    with pytest.raises(ba.InvalidRequestError, match="may be sent"):
        text_of(messages.DefineOp(routine=0, op="x", fields={"x": "x" * frames.MAX_TEXT}))


def test_an_error_crosses_as_its_nearest_known_class():
    class OwnError(IndexError):
        pass

    for sent, kind, text in [
        (ba.LinAlgError("matrix 3"), ba.LinAlgError, "matrix 3"),
        (OwnError("why"), IndexError, "OwnError: why"),
        (SystemExit(1), ba.BaracudaError, "SystemExit: 1"),
        (ValueError("\ud800" * 2 * MAX_TEXT), ValueError, "?" * MAX_TEXT),
    ]:
        received = decode_error(encode_error(sent))
        assert (type(received), str(received)) == (kind, text)
    assert type(decode_error(messages.Error(type="os.system", text=""))) is ba.BaracudaError


def test_the_conversation_that_is_fuzzed_has_every_kind():
    assert {message["kind"] for message in conversation()} == kinds_of(messages.ToWorker)


def test_the_schema_file_is_up_to_date():
    """`python -m baracuda_protocol.wire.schema > docs/wire-format.schema.json` writes it."""
    assert json.loads(PAGE.with_suffix(".schema.json").read_text()) == json_schema()


def test_every_message_is_on_the_page_with_its_fields():
    rows = PAGE.read_text().splitlines()
    for kind in get_args(messages.ToWorker | messages.ToDaemon | messages.ToClient):
        name = kind.model_fields["kind"].default
        (row,) = [row for row in rows if row.startswith(f"| `{name}` |")]
        fields = kind.model_fields.keys() - {"kind", "question", "size", "files"}
        assert [field for field in fields if f"`{field}`" not in row] == [], name


def test_uvloop_hears_of_a_peer_that_went_with_bytes_unread():
    async def main():
        (near, far), heard, ended = socket.socketpair(), [], anyio.Event()
        near.send(b"unread")
        far.send(frame([text_of(messages.Progress(done=1))], []))
        far.close()
        Channel(current_loop(), near, messages.ToClient, heard.append, lambda _: ended.set())
        with anyio.fail_after(10):
            await ended.wait()
        return [parcel.message.done for parcel in heard]

    assert anyio.run(main, backend_options={"use_uvloop": True}) == [1]
