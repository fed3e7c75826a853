"""A request's error, on its way to whoever awaits the result."""

import contextlib
import copy
import logging
from collections.abc import Iterator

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

    If none of them ever raises it, it is logged when the last of them goes.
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
        if not self.raised and self._source is None:
            logger.error("A failed result was never awaited", exc_info=self._error)


def _duplicate(error: BaseException) -> BaseException:
    try:
        twin = copy.copy(error)
    except Exception:  # Its constructor does not take its own `args` back.
        twin = type(error).__new__(type(error))
        vars(twin).update(vars(error))
    twin.args = error.args
    twin.__cause__ = error.__cause__
    return twin.with_traceback(error.__traceback__)
