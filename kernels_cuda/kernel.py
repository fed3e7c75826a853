"""One instance of a kernel template, and the source that compiles it.

A kernel is a C++ struct with `threads`, a `Params` made of 64-bit words, and `run(params)`.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from baracuda_protocol import dtypes


class Kernel(NamedTuple):
    headers: tuple[str, ...]
    struct: str
    words: int
    threads: int
    shared: int = 0
    """Bytes of dynamic shared memory."""

    @property
    def name(self) -> str:
        """Unique, and starting with the template and its first argument for a profiler to show."""
        label = "_".join(re.findall(r"\w+", self.struct)[:2])
        return f"{label}_{hashlib.sha256(self.struct.encode()).hexdigest()[:12]}"

    def definition(self) -> str:
        # The assertions catch a planner that disagrees with its kernel, with no GPU at hand.
        return f"""
using {self.name}_t = {self.struct};
static_assert(sizeof({self.name}_t::Params) == 8 * {self.words});
static_assert({self.name}_t::threads == {self.threads});
extern "C" __global__ void __launch_bounds__({self.threads})
{self.name}(const __grid_constant__ {self.name}_t::Params params) {{
    {self.name}_t::run(params);
}}
"""


def source_of(kernels: Iterable[Kernel]) -> str:
    definitions = {kernel.definition(): kernel for kernel in kernels}
    headers = {header for kernel in definitions.values() for header in kernel.headers}
    if any("float8" in definition for definition in definitions):
        headers.add("float8.cuh")
    return "".join([*(f'#include "{header}"\n' for header in sorted(headers)), *definitions])


def template(name: str, *arguments: str | int | dtypes.DType) -> str:
    """A C++ template-id. Device code knows each dtype by its NumPy name."""
    return f"{name}<{', '.join(map(_spell, arguments))}>"


def _spell(argument: str | int | dtypes.DType) -> str:
    if isinstance(argument, np.dtype):
        return element_type(argument)
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


def element_type(dtype: dtypes.DType, offset: int = 0) -> str:
    name = dtypes.name_of(dtype)
    return template("Nibble", name == "int4", offset % 2) if name in dtypes.NIBBLES else name
