"""Arguments and outputs, in their tuples, lists and dicts, as JSON and back."""

from collections import namedtuple
from functools import lru_cache
from typing import Any

import numpy as np

from baracuda_protocol.encoding import Json, ReadOperand, WriteOperand, decode_value, encode_value
from baracuda_protocol.errors import InvalidRequestError


def encode_nest(value: Any, write: WriteOperand) -> Json:
    if isinstance(value, dict):
        return {"dict": [[encode_value(k), encode_nest(v, write)] for k, v in value.items()]}
    if not isinstance(value, tuple | list):
        return encode_value(bool(value) if isinstance(value, np.bool) else value, write)
    items = [encode_nest(item, write) for item in value]
    if hasattr(value, "_fields"):
        return {"named_tuple": [type(value).__name__, list(value._fields), items]}
    return {"list": items} if isinstance(value, list) else items


def decode_nest(data: Json, read: ReadOperand) -> Any:
    match data:
        case list(items):
            return tuple([decode_nest(item, read) for item in items])
        case {"list": list(items), **rest} if not rest:
            return [decode_nest(item, read) for item in items]
        case {"dict": list(pairs), **rest} if not rest:
            return _decode_dict(pairs, read)
        case {"named_tuple": [str(name), list(fields), list(items)], **rest} if not rest:
            if len(fields) == len(items) and name.isidentifier():
                return _named_tuple(name, *map(str, fields))(*decode_nest(items, read))
    return decode_value(data, read)


def _decode_dict(pairs: list[Json], read: ReadOperand) -> dict[Any, Any]:
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InvalidRequestError("a dict must be a list of pairs")
    decoded = {decode_value(key): decode_nest(value, read) for key, value in pairs}
    if len(decoded) != len(pairs):
        raise InvalidRequestError("a dict has a key twice")
    return decoded


@lru_cache
def _named_tuple(name: str, *fields: str) -> Any:
    """A class like the one that was saved. Importing that one would run code that a file names."""
    return namedtuple(name, fields, rename=True)
