"""Replaces a file whole, or not at all."""

import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path

import anyio
import anyio.to_thread


async def replace_file(path: Path, write: Callable[[Path], None]) -> None:
    """Calls `write`, in a thread, with a temporary path, and renames that unless cancelled."""
    given_up, working = threading.Event(), threading.Lock()

    def work() -> None:
        with working:
            if not given_up.is_set():
                _replace(path, write, given_up)

    def wait_for_work() -> None:
        with working:
            pass

    try:
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except anyio.get_cancelled_exc_class():
        # A thread cannot be interrupted, and its temporary file must be gone before we return.
        given_up.set()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(wait_for_work)
        raise


def _replace(path: Path, write: Callable[[Path], None], given_up: threading.Event) -> None:
    temporary = path.parent / f".baracuda-{os.urandom(8).hex()}.tmp"
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        # `write` may put a private file of its own in the temporary's place.
        mode = stat.S_IMODE((path if path.exists() else temporary).stat().st_mode)
        write(temporary)
        temporary.chmod(mode)
        _flush(temporary)
        if not given_up.is_set():
            temporary.replace(path)
            _flush(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
