import subprocess
import sys
import textwrap
from pathlib import Path

import anyio

from baracuda_protocol import Empty

ROOT = Path(__file__).parents[2]


def memory_used(gpu):
    return gpu.statistics().memory_used


async def memory_falls_to(gpu, level):
    """Lanes free memory a moment after its last tensor goes."""
    with anyio.fail_after(10):
        while memory_used(gpu) > level:
            await anyio.sleep(0.001)


def fill_stream(actor):
    """Behind a latch, posts more than a stream takes, so that later requests cannot start."""
    for _ in range(300):
        actor.submit(Empty((1,)))


def run_python(source, *arguments, env=None):
    """Runs a script in a process of its own, which must succeed, and gives what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, cwd=ROOT, env=env)
    assert done.returncode == 0, done.stderr
    return done
