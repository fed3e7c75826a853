"""One thread for the process, which does what finalisers may not: wait, and call CUDA."""

import atexit
import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

from baracuda_actor.failure import logger

_EXIT_SECONDS = 2
_chores = SimpleQueue[Callable[[], object]]()

later = _chores.put
"""Never blocks, and is safe in a finaliser. `start` must have been called."""


@cache
def start() -> None:
    busy = threading.Lock()
    threading.Thread(target=_work, args=[busy], name="janitor-baracuda", daemon=True).start()
    # A finalising interpreter kills a thread that asks for the GIL. Inside another library's C++
    # deleter that aborts the process, so the janitor is stopped between chores first.
    atexit.register(busy.acquire, timeout=_EXIT_SECONDS)


def _work(busy: threading.Lock) -> None:
    while True:
        _do(_chores.get(), busy)


def _do(chore: Callable[[], object], busy: threading.Lock) -> None:
    with busy:
        try:
            chore()
        except Exception:
            logger.exception("Shared memory could not be released")


os.register_at_fork(after_in_child=start.cache_clear)
