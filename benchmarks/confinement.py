"""The only way that tests and benchmarks run Ray: where it can reach nothing but itself.

Ray listens on the machine's network address, and its head node asks cloud metadata addresses where
it is, even with usage statistics off. Settings stop both, and a network namespace makes sure.
"""

import fcntl
import importlib
import importlib.util
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]
_UNSHARE = ("unshare", "-rn", "--pid", "--fork", "--kill-child", "--mount-proc")
"""In a namespace of processes too, all of Ray's end with the first, however that ends."""
_ENTER = (*_UNSHARE, sys.executable, "-m", "benchmarks.confinement")
_SETTINGS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_BOOTSTRAP = "ray_bootstrap_config.yaml"
"""Ray asks for cloud metadata only if this is missing from the home folder."""
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def obstacle() -> str | None:
    """Why Ray cannot be run here, if it cannot."""
    if importlib.util.find_spec("ray") is None:
        return "Ray is not installed"
    try:
        trial = subprocess.run(_ENTER, cwd=_ROOT, capture_output=True, text=True, timeout=30)
    except OSError as error:
        return f"Ray cannot be confined without `unshare`: {error}"
    if trial.returncode:
        return f"Ray cannot be confined to a namespace: {trial.stderr.strip()}"
    return None


def run(function: Callable[[], Any], seconds: float) -> Any:
    """Calls a module's function in a confined process, and gives its result, by way of JSON."""
    # Ray's sockets go in here, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:
        Path(home, _BOOTSTRAP).write_text("{}\n")
        result = Path(home, "result.json")
        inherited = {name: x for name, x in os.environ.items() if not name.startswith("RAY_")}
        subprocess.run(
            [*_ENTER, function.__module__, function.__name__, result],
            cwd=_ROOT,
            env=inherited | _SETTINGS | {"HOME": home, "TMPDIR": home},
            stdin=subprocess.DEVNULL,
            timeout=seconds,
            check=True,
        )
        return json.loads(result.read_text())


def check() -> None:
    """Whatever starts Ray calls this first."""
    _check_interfaces()
    if not (_SETTINGS.items() <= os.environ.items() and (Path.home() / _BOOTSTRAP).exists()):
        sys.exit("Ray may be started only through `confinement.run`")


def _check_interfaces() -> None:
    if (names := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"there are network interfaces besides loopback: {names}")


def _main(arguments: list[str]) -> None:
    """With no arguments, this only tries the namespace."""
    _check_interfaces()
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    if arguments:
        check()
        module, name, result = arguments
        Path(result).write_text(json.dumps(getattr(importlib.import_module(module), name)()))


if __name__ == "__main__":
    _main(sys.argv[1:])
