"""Exceptions as a class name and a text. A name is looked up in a table, never imported."""

from baracuda_protocol import errors
from baracuda_protocol.wire.messages import Error

MAX_TEXT = 2**16

_BUILT_IN = (
    *(ValueError, TypeError, AttributeError, KeyError, IndexError, ZeroDivisionError),
    *(ArithmeticError, AssertionError, MemoryError, NotImplementedError, RuntimeError, OSError),
)
_OURS = (kind for kind in vars(errors).values() if isinstance(kind, type))
_CLASSES: dict[str, type[Exception]] = {kind.__name__: kind for kind in (*_BUILT_IN, *_OURS)}


def encode_error(error: BaseException) -> Error:
    """As its nearest class in the table. If that is not its own, its text starts with its own."""
    known = (base for base in type(error).__mro__ if _CLASSES.get(base.__name__) is base)
    kind = next(known, errors.BaracudaError)
    is_own = kind is type(error) or isinstance(error, errors.BaracudaError)
    text = str(error) if is_own else f"{type(error).__name__}: {error}"
    return Error(type=kind.__name__, text=text[:MAX_TEXT].encode(errors="replace").decode())


def decode_error(error: Error) -> Exception:
    return _CLASSES.get(error.type, errors.BaracudaError)(error.text)
