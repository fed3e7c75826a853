"""The native lanes, built with each sanitizer, under a stress on the mock driver."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import pytest

from tests.sanitizers import build


class Sanitizer(NamedTuple):
    checks: str
    runtime: str
    planted: str
    report: str


SANITIZERS = [
    Sanitizer("thread", "libtsan.so", "race", "ThreadSanitizer: data race"),
    Sanitizer("address,undefined", "libasan.so", "overrun", "heap-buffer-overflow"),
]
ENVIRONMENT = {
    "PYTHONMALLOC": "malloc",
    "OPENBLAS_NUM_THREADS": "1",
    # A service that faulted, or that is running at exit, leaves its threads behind by design.
    "TSAN_OPTIONS": "halt_on_error=1 report_thread_leaks=0 atexit_sleep_ms=100 "
    "suppressions=tests/sanitizers/tsan.supp",
    # So does the interpreter its objects. The stress itself checks that the device's memory goes.
    "ASAN_OPTIONS": "detect_leaks=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


@cache
def fixed_addresses():
    """Older runtimes cannot start under a newer kernel's wider randomisation of addresses."""
    prefix = ["setarch", os.uname().machine, "-R"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):  # Some containers forbid it.
        return []
    return prefix


def flags_of(sanitizer):
    return [f"-fsanitize={sanitizer.checks}", "-fno-sanitize-recover=all"]


def run_python(sanitizer, *arguments):
    runtime = subprocess.check_output(["gcc", f"-print-file-name={sanitizer.runtime}"], text=True)
    preload = ["env", f"LD_PRELOAD={runtime.strip()}"]
    return subprocess.run(
        [*fixed_addresses(), *preload, sys.executable, *arguments],
        cwd=build.ROOT,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
    )


each_sanitizer = pytest.mark.parametrize("sanitizer", SANITIZERS, ids=lambda s: s.checks)


@each_sanitizer
def test_a_planted_defect_is_reported(sanitizer, tmp_path):
    sources = [build.HERE / "planted.c"]
    library = build.shared_library(tmp_path / "planted.so", sources, *flags_of(sanitizer))
    code = f"import ctypes; ctypes.CDLL({str(library)!r}).{sanitizer.planted}()"
    result = run_python(sanitizer, "-c", code)
    assert result.returncode != 0
    assert sanitizer.report in result.stdout


@each_sanitizer
@pytest.mark.timeout(300)
def test_the_lanes_are_clean(sanitizer, tmp_path):
    def stress(mode):
        return run_python(sanitizer, "-m", "tests.sanitizers.child", tmp_path, mode)

    build.extension(tmp_path, *flags_of(sanitizer))
    build.mock_driver(tmp_path, *flags_of(sanitizer))
    with ThreadPoolExecutor() as pool:
        for result in pool.map(stress, ["callback", "event", "late-callback"]):
            assert result.returncode == 0, result.stdout
            assert "Sanitizer" not in result.stdout, result.stdout
            assert "finished" in result.stdout, result.stdout
