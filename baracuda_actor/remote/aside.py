"""A question for code that cannot await. It carries a socket, on which its answer comes."""

import contextlib
import socket
from collections import deque
from collections.abc import Callable

from baracuda_actor.remote.channel import File, Parcel, receive_some, send_some
from baracuda_actor.remote.questions import reply_of
from baracuda_protocol.errors import DeadlineError, WorkerLostError
from baracuda_protocol.wire.errors import decode_error
from baracuda_protocol.wire.frames import Decoder, frame, text_of
from baracuda_protocol.wire.messages import Failed, ToClient


def ask_aside(post: Callable[[File], None], seconds: float) -> Parcel:
    """Blocks until the answer comes. `post` sends the question with this descriptor."""
    near, far = socket.socketpair()
    decoder, files = Decoder(ToClient), deque[File]()
    with near:
        near.settimeout(seconds)
        post(File.of(far))
        try:
            while received := receive_some(near, files):
                for message, data in decoder.feed(received):
                    if isinstance(message, Failed):
                        raise decode_error(message.error)
                    return Parcel(message, data, files.pop() if files else None)
        except DeadlineError:
            raise
        except TimeoutError:
            raise DeadlineError(f"the worker did not answer within {seconds} s") from None
    raise WorkerLostError("the worker went before it answered")


def answer_aside(target: socket.socket, outcome: Parcel | BaseException) -> None:
    """An answer is small enough for an empty socket to take whole."""
    message, data, file = reply_of(0, outcome)
    with target, contextlib.suppress(OSError):
        target.setblocking(False)
        send_some(target, frame([text_of(message)], [data]), file)
