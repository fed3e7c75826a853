"""Streams and events are never destroyed, but pass from a service that has closed to the next.

Others go on naming a stream after its service has gone: the allocators of PyTorch and CuPy, for
what a user's function made on it, and the driver, in a wait for the whole context.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from baracuda_actor.cuda.driver import call

_idle = defaultdict[tuple[object, ...], list[int]](list)


@contextlib.contextmanager
def borrowed(ordinal: int, create: Any, *arguments: int) -> Iterator[int]:
    """Something that the driver's `create` has made of these arguments, on the current device."""
    idle = _idle[ordinal, create, *arguments]
    try:
        resource = idle.pop()
    except IndexError:
        resource = int(call(create, *arguments))
    try:
        yield resource
    finally:
        idle.append(resource)
