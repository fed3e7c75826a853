"""The native lanes. Everything else about the build is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("baracuda_actor/native")

setup(
    ext_modules=[
        Extension(
            "baracuda_actor._lane",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.glob("*.h"))),
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-fvisibility=hidden"],
        )
    ]
)
