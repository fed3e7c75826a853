"""A request's error, on its way to whoever awaits the result."""

import copy
import logging

logger = logging.getLogger("baracuda_actor")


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
        error = copy.copy(self._error)
        error.__cause__ = self._error.__cause__
        return error

    def for_write(self) -> "Failure":
        """The failure of a write in place that this one stopped.

        The destination reports it once more, even if this one has been raised elsewhere.
        """
        if self._source is not None and not self.raised:
            return self
        return Failure(self._error, source=self._source or self)

    def __del__(self) -> None:
        if not self.raised and self._source is None:
            logger.error("A failed result was never awaited", exc_info=self._error)
