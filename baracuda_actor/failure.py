"""A request's error, on its way to whoever awaits the result."""

import contextlib
import copy
import logging
from collections.abc import Iterator
from types import MemberDescriptorType
from typing import Any

from baracuda_protocol.errors import DeadlineError

logger = logging.getLogger("baracuda_actor")


class UserError(Exception):
    """Carries an exception of the user's own code from a lane, to be raised as it is."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


@contextlib.contextmanager
def user_code() -> Iterator[None]:
    try:
        yield
    except StopIteration as error:  # Raised from an `await`, it would pass for a result.
        stopped = RuntimeError("the function raised StopIteration")
        stopped.__cause__ = error
        raise UserError(stopped) from None
    except BaseException as error:
        raise UserError(error) from None


class Failure:
    """An error shared by a result and all that was computed from it.

    If none of them ever raises it, it is logged when the last of them goes. A missed deadline is
    not: its caller asked for that, and under overload it would flood the log.
    """

    __slots__ = ("_error", "_source", "raised")

    def __init__(
        self, error: BaseException, *, raised: bool = False, source: "Failure | None" = None
    ) -> None:
        self._error = error
        self._source = source
        self.raised = raised

    def error(self) -> BaseException:
        """The exception to raise. It is a copy, since a traceback keeps tensors alive."""
        self.raised = True
        if self._source is not None:
            self._source.error()
        return _duplicate(self._error)

    def for_write(self) -> "Failure":
        """The failure of a write in place that this one stopped.

        The destination reports it once more, even if this one has been raised elsewhere.
        """
        return Failure(self._error, source=self._source or self)

    def __del__(self) -> None:
        if not (self.raised or self._source or isinstance(self._error, DeadlineError)):
            logger.error("A failed result was never awaited", exc_info=self._error)


def _duplicate(error: BaseException) -> BaseException:
    """Goes round `__setattr__` and, if need be, the constructor: users' classes override both."""
    kind = type(error)
    try:
        twin = copy.copy(error)
    except Exception:
        builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        twin = builtin.__new__(kind, *error.args)
    vars(twin).update(vars(error))
    slots = [name for base in kind.__mro__ for name in _own_slots(base) if hasattr(error, name)]
    for name in ("args", "__cause__", "__context__", "__suppress_context__", *slots):
        object.__setattr__(twin, name, getattr(error, name))
    return twin.with_traceback(error.__traceback__)


def _own_slots(kind: type) -> list[str]:
    members = vars(kind).items() if "__slots__" in vars(kind) else ()
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]
