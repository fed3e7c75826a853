"""What each package may import, and what importing the product costs."""

import ast

import pytest

from tests.runtime.support import ROOT, run_python

LOOPS = {"asyncio", "anyio", "trio"}
FORBIDDEN = {
    "protocol/baracuda_protocol": {"baracuda_actor", "kernels_cuda", "cuda", "nvmath", *LOOPS},
    "kernels_cuda": {"baracuda_actor", *LOOPS},
    "baracuda_actor": set(),
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_point_one_way(package):
    paths = list((ROOT / package).rglob("*.py"))
    found = {name.partition(".")[0] for path in paths for name in imports_of(path)}
    assert paths and not found & (FORBIDDEN[package] | {"torch", "tests", "benchmarks"})


def test_importing_loads_neither_cuda_nor_anything_slow():
    done = run_python(
        """
        import sys
        import baracuda_actor
        assert "importlib.metadata" not in sys.modules, "a pydantic validator was built"
        print(*{name.partition(".")[0] for name in sys.modules})
        print(open("/proc/self/maps").read())
        """
    )
    modules, maps = done.stdout.split("\n", 1)
    assert not set(modules.split()) & {"cuda", "nvmath", "kernels_cuda", "scipy", "ml_dtypes"}
    assert "libcuda" not in maps
