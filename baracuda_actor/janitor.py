"""One thread for the process, which does what finalisers may not: wait, and call CUDA."""

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

from baracuda_actor.failure import logger

_chores = SimpleQueue[Callable[[], object]]()

later = _chores.put
"""Never blocks, and is safe in a finaliser. `start` must have been called."""


@cache
def start() -> None:
    threading.Thread(target=_work, name="janitor-baracuda", daemon=True).start()


def _work() -> None:
    while True:
        try:
            _chores.get()()
        except Exception:
            logger.exception("Shared memory could not be released")


os.register_at_fork(after_in_child=start.cache_clear)
