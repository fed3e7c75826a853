"""NVRTC, behind a cache on disk. It needs no GPU, and compiling releases the GIL."""

import contextlib
import hashlib
import logging
import threading
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc
from cuda.core.utils import FileStreamProgramCache

from baracuda_protocol.errors import CompileError

logger = logging.getLogger("baracuda_actor")

DEVICE_CODE = Path(__file__).with_name("device")
_DIGEST_SIZE = hashlib.sha256().digest_size


class Compiler:
    def __init__(
        self, architecture: str, cache_dir: Path | None = None, cache_size: int | None = None
    ) -> None:
        self.architecture = architecture
        runtime, cccl = _header_folder("cudart"), _header_folder("cccl")
        # Only this target has wgmma. Its code runs on no later chip, which gets its own anyway.
        self._target = "sm_90a" if architecture == "sm_90" else architecture
        options = ["--std=c++20", "-default-device"]
        includes = [f"--include-path={folder}" for folder in (DEVICE_CODE, runtime, cccl)]
        self._options = [option.encode() for option in options + includes]
        # NVRTC gives only its major and minor version, so its size stands in for the rest.
        library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
        identity = (self._target, options, _check(nvrtc.nvrtcVersion()), library.stat().st_size)
        self._context = hashlib.sha256(repr(identity).encode())
        for header in sorted([*DEVICE_CODE.rglob("*.cuh"), *runtime.glob("cuda_[fb][fp]*.h*")]):
            self._context.update(hashlib.sha256(header.read_bytes()).digest())
        self._open_once = cache(partial(_open_cache, cache_dir, cache_size))
        self._opening = threading.Lock()
        self.counts = Counter[str]()

    @property
    def _cache(self) -> Any:
        """Opening it reads the size of every entry, so that waits until a kernel is needed."""
        with self._opening:
            return self._open_once()

    def cubin(self, source: str) -> bytes:
        """The machine code for `source`. A cache that is damaged or read-only costs only time."""
        if self._cache is None:
            return self.compile(source)
        key = self._context.copy()
        key.update(source.encode())
        with contextlib.suppress(OSError):
            entry = self._cache.get(key.digest()) or b""
            cubin, digest = entry[:-_DIGEST_SIZE], entry[-_DIGEST_SIZE:]
            if hashlib.sha256(cubin).digest() == digest:
                return cubin
        cubin = self.compile(source)
        with contextlib.suppress(OSError):
            self._cache[key.digest()] = cubin + hashlib.sha256(cubin).digest()
        return cubin

    def compile(self, source: str) -> bytes:
        return self._run(source, [_for(self._target)], nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)

    def check(self, source: str) -> None:
        """Raises for any error of C++. It makes no code, and so takes a fraction of the time."""
        options = [_for(self._target), b"--fdevice-syntax-only"]
        self._run(source, options, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)

    def linkable(self, source: str) -> bytes:
        """Code that a library can link into its own kernels."""
        options = [_for(self.architecture), b"--relocatable-device-code=true", b"--dlink-time-opt"]
        return self._run(source, options, nvrtc.nvrtcGetLTOIRSize, nvrtc.nvrtcGetLTOIR)

    def _run(self, source: str, more: list[bytes], get_size: Any, get_bytes: Any) -> bytes:
        self.counts["compiles"] += 1
        options = self._options + more
        (program,) = _check(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
        try:
            (code,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            if code:
                log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
                raise CompileError(log.rstrip(b"\0").decode(errors="replace"))
            return _read(program, get_size, get_bytes)
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def _for(target: str) -> bytes:
    return f"--gpu-architecture={target}".encode()


def _header_folder(name: str) -> Path:
    folder = pathfinder.find_nvidia_header_directory(name)
    if folder is None:
        raise CompileError(f"the {name} headers are missing; install the cu13 extra")
    return Path(folder)


def _open_cache(folder: Path | None, size: int | None) -> Any:
    try:
        return None if folder is None else FileStreamProgramCache(folder, max_size_bytes=size)
    except OSError as error:
        logger.warning("Compiled kernels will not be kept in %s: %s", folder, error)
        return None


def _read(program: Any, get_size: Any, get_bytes: Any) -> bytes:
    buffer = bytearray(*_check(get_size(program)))
    _check(get_bytes(program, buffer))
    return bytes(buffer)


def _check(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise CompileError(f"NVRTC failed with {result[0].name}")
    return result[1:]
