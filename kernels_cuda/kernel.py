"""One instance of a kernel template, and the source that compiles it.

A kernel is a C++ struct with `threads`, a `Params` made of 64-bit words, and `run(params)`.
One that takes tensor maps has `run(params, maps)`. `device/overlap.cuh` says how they start.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.errors import CompileError


class Kernel(NamedTuple):
    headers: tuple[str, ...]
    struct: str
    words: int
    threads: int
    shared: int = 0
    """Bytes of dynamic shared memory."""
    preamble: str = ""
    """Source that goes after the headers, once for all the kernels that share it."""
    resident: int = 0
    """The blocks that a multiprocessor needs, whose registers the compiler may then use up."""
    cluster: int = 1
    """So many neighbouring blocks run together, and can reach each other's shared memory."""
    maps: int = 0

    @property
    def name(self) -> str:
        """Unique, and starting with the template and its functors for a profiler to show."""
        names = re.findall(r"\w+", self.struct)[:2] + re.findall(r"Source<(\w+)", self.struct)
        label = "_".join(name for name in names if name != "Source")
        return f"{label}_{hashlib.sha256((self.preamble + self.struct).encode()).hexdigest()[:12]}"

    def source(self) -> str:
        return source_of([self])

    def symbol(self, cubin: bytes) -> bytes:
        return self.name.encode()

    def definition(self) -> str:
        # The assertions catch a planner that disagrees with its kernel, with no GPU at hand.
        bounds = f"{self.threads}, {self.resident}" if self.resident else self.threads
        cluster = f" __cluster_dims__({self.cluster})" if self.cluster > 1 else ""
        maps = f", const __grid_constant__ baracuda::detail::TensorMaps<{self.maps}> maps"
        return f"""
using {self.name}_t = {self.struct};
static_assert(sizeof({self.name}_t::Params) == 8 * {self.words});
static_assert({self.name}_t::threads == {self.threads});
extern "C" __global__ void __launch_bounds__({bounds}){cluster}
{self.name}(const __grid_constant__ {self.name}_t::Params params{maps if self.maps else ""}) {{
    await_turn<{self.name}_t>(params);
    {self.name}_t::run(params{", maps.each" if self.maps else ""});
}}
"""


class Parameter(NamedTuple):
    """One of a user's kernel, as the check of its signature and that check's error spell it."""

    checked: str
    shown: str

    @classmethod
    def of(cls, dtype: dtypes.DType, is_pointer: bool) -> "Parameter":
        real = "floating" if dtypes.name_of(dtype) in dtypes.REALS else "other"
        kind = f"baracuda_signature::{'integer' if dtypes.is_exact(dtype) else real}"
        checked = template("baracuda_signature::Argument", is_pointer, dtype.itemsize, kind)
        return cls(checked, f"{dtype}{'*' * is_pointer}")


MAP_PARAMETER = Parameter("baracuda::TensorMap", "baracuda::TensorMap")


class SourceKernel(NamedTuple):
    """A `__global__` function of a user's, which has parameters of its own."""

    text: str
    name: str
    parameters: tuple[Parameter, ...]
    threads: int
    shared: int

    def source(self) -> str:
        given = ", ".join([f"decltype({self.name})", *(one.checked for one in self.parameters)])
        spelled = ", ".join(one.shown for one in self.parameters)
        return (
            f'#line 1 "{self.name}.cu"\n{self.text}\n\n#line 1 "generated"\n'
            f'#include "signature.cuh"\n'
            f"static_assert(baracuda_signature::matches<{given}>,\n"
            f'"{self.name} must take ({spelled})");\n'
        )

    def symbol(self, cubin: bytes) -> bytes:
        """Its name in the machine code, which is mangled unless it is `extern "C"`."""
        name = self.name.encode()
        found = re.search(rb"\.text\.(%b|_ZL?%d%b\w*)\0" % (name, len(name), name), cubin)
        if found is None:
            raise CompileError(f"{self.name} is not a __global__ function")
        return found[1]


def source_of(kernels: Iterable[Kernel]) -> str:
    kernels = list(kernels)
    parts = dict.fromkeys(part for one in kernels for part in (one.preamble, one.definition()))
    headers = {"overlap.cuh", *(header for kernel in kernels for header in kernel.headers)}
    if any("float8" in part for part in parts):
        headers.add("float8.cuh")
    return "".join([*(f'#include "{header}"\n' for header in sorted(headers)), *parts])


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
