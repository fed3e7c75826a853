"""Compiles the C that these tests load."""

import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent


def shared_library(target, sources, *flags):
    include = sysconfig.get_paths()["include"]
    options = ["-std=gnu11", "-O1", "-g", "-shared", "-fPIC", "-pthread", f"-I{include}", *flags]
    subprocess.run(["gcc", *options, *sources, "-o", target], check=True)
    return target


def mock_driver(folder, *flags):
    return shared_library(folder / "mock_driver.so", [HERE / "mock_driver.c"], *flags)


def extension(folder, *flags):
    sources = sorted((ROOT / "baracuda_actor" / "native").glob("*.c"))
    return shared_library(folder / "_lane.so", sources, *flags)
