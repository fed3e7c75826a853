"""The errors of the service. Each also derives from the builtin that a caller would catch."""

import numpy as np


class BaracudaError(Exception):
    """The base of every error that the service raises."""


class InvalidRequestError(BaracudaError, ValueError):
    """A request's shapes, dtypes or arguments do not fit together."""


class IndexOutOfRangeError(BaracudaError, IndexError):
    """An index, given directly or held in a tensor, is outside its dimension."""


class LinAlgError(BaracudaError, np.linalg.LinAlgError):
    """A matrix is singular, not positive definite or not finite."""


class OutOfMemoryError(BaracudaError, MemoryError):
    """The device, or the service's memory limit, has no room for a request."""


class DeadlineError(BaracudaError, TimeoutError):
    """A request was not done in the time allowed."""


class MailboxFullError(BaracudaError, RuntimeError):
    """An actor already holds as many unfinished requests as its mailbox allows."""


class CompileError(BaracudaError, RuntimeError):
    """A kernel did not compile."""


class DeviceFaultError(BaracudaError, RuntimeError):
    """The device faulted. Only a new process can use it again."""


class WorkerLostError(BaracudaError, ConnectionError):
    """The process that held a tensor or a request has gone."""


class ServiceClosedError(BaracudaError, RuntimeError):
    """The service is not running."""
