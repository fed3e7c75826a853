"""A call's arguments as text, which is equal exactly when the same saved graph serves them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from baracuda_actor.pipelines.trees import FLAGS, sorted_keys
from baracuda_protocol.operand import Number, Operand


def signature(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    named = (f"{name}={_describe(kwargs[name])}" for name in sorted(kwargs))
    return f"({', '.join([*map(_describe, args), *named])})"


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{key!r}: {_describe(value[key])}" for key in sorted_keys(value))
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = zip(value._fields, map(_describe, value), strict=True)
        return f"({', '.join(map('='.join, fields))})"
    if type(value) is tuple or type(value) is list:
        items = ", ".join(map(_describe, value))
        return f"({items})" if type(value) is tuple else f"[{items}]"
    return _describe_leaf(value)


def _describe_leaf(value: Any) -> str:
    if isinstance(value, Number):
        return value.python_type.__name__
    if isinstance(value, Operand):
        return _describe_tensor(value)
    plain = value.item() if isinstance(value, np.number | np.bool) else value
    return repr(plain) if type(plain) in FLAGS else type(plain).__name__


def _describe_tensor(tensor: Operand) -> str:
    text = f"{tensor.dtype}{list(tensor.shape)}"
    if tensor.layout.is_contiguous:
        return text
    dims = zip(tensor.shape, tensor.strides, strict=True)
    return f"{text} with strides [{', '.join(str(s) if n > 1 else 'any' for n, s in dims)}]"
