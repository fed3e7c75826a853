"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Branch(NamedTuple):
    kind: type
    """`tuple`, `list`, `dict` or a named tuple."""
    keys: tuple[Any, ...]
    """A dict's, in its own order."""
    children: tuple["Structure", ...]
    """A dict's are in the order of `sorted_keys`, so that equal dicts have the same leaves."""


class Constant(NamedTuple):
    value: Any


Structure: TypeAlias = Branch | Constant | None
"""None stands for a leaf."""

FLAGS = frozenset({type(None), bool, np.bool, str})
"""The types that are part of a structure, unless `flatten` is given others."""
CONSTANTS = FLAGS | {int, float, complex}
"""Those that are, where a number is not bound for the device."""


def sorted_keys(keys: Any) -> list[Any]:
    return sorted(keys, key=repr)


def flatten(value: Any, leaves: list[Any], constants: frozenset[type] = FLAGS) -> Structure:
    """Appends the leaves of `value`, and gives all the rest of it."""
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return Branch(kind, (), tuple([flatten(item, leaves, constants) for item in value]))
    if isinstance(value, dict):
        children = [flatten(value[key], leaves, constants) for key in sorted_keys(value)]
        return Branch(dict, tuple(value), tuple(children))
    if kind in constants:
        return Constant(value)
    leaves.append(value)
    return None


def flattened(value: Any, constants: frozenset[type] = FLAGS) -> tuple[Structure, list[Any]]:
    leaves: list[Any] = []
    return flatten(value, leaves, constants), leaves


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if isinstance(structure, Constant):
        return structure.value
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if kind is dict:
        return dict.fromkeys(keys) | dict(zip(sorted_keys(keys), items, strict=True))
    return kind(items) if kind is tuple or kind is list else kind(*items)
