"""The arguments, which may hold host data, and the results of `map` and batched functions."""

from collections.abc import Callable
from typing import Any, TypeVar

import anyio.to_thread
import numpy as np

from baracuda_actor.moving import host_array
from baracuda_actor.pipelines.trees import Structure, flattened

_T = TypeVar("_T")

_MOST_COPIED_ON_THE_LOOP = 2**20
_NUMBERS = (int, float, complex, np.number, np.bool)


def is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) > 0


def take_apart(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Structure, list[Any]]:
    """The structure of `(args, kwargs)`, and its leaves. A list of numbers is one array."""
    return flattened(_with_arrays((args, kwargs)))


async def copying(nbytes: int, work: Callable[[], _T]) -> _T:
    return work() if nbytes <= _MOST_COPIED_ON_THE_LOOP else await anyio.to_thread.run_sync(work)


def _with_arrays(value: Any) -> Any:
    kind = type(value)
    if kind is list and _holds_numbers(value):
        return host_array(value)
    if kind is list or kind is tuple:
        return kind(map(_with_arrays, value))
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return kind(*map(_with_arrays, value))
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    return value


def _holds_numbers(rows: list[Any]) -> bool:
    kinds = set(map(type, rows))
    if kinds == {list}:
        return all(map(_holds_numbers, rows))
    return all(issubclass(kind, _NUMBERS) for kind in kinds)
