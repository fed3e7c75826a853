"""Show the devices, the versions, and anything that a GPU still needs."""

import argparse
import platform
from collections.abc import Iterator
from importlib import metadata

from baracuda_actor.backend import INSTALL_HINT, OLDEST_CAPABILITY, OLDEST_CUDA, count_gpus
from baracuda_actor.cli.driver import Driver, Gpu
from baracuda_actor.settings import Settings
from baracuda_protocol.errors import BaracudaError

_DRIVER_HINT = "install an NVIDIA driver for CUDA 13 (release 580 or newer)"

_PACKAGES = ("baracuda-actor", "anyio", "ml_dtypes", "numpy", "pydantic", "scipy")
_CUDA_PACKAGES = (
    "cuda-bindings",
    "cuda-core",
    "cuda-pathfinder",
    "nvmath-python",
    "nvidia-cublas",
    "nvidia-cuda-cccl",
    "nvidia-cuda-crt",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-runtime",
    "nvidia-cufft",
    "nvidia-cusolver",
)


def run(options: argparse.Namespace) -> int:
    """Succeeds whatever is missing, since the CPU backend needs none of it."""
    versions = {name: _version(name) for name in _PACKAGES + _CUDA_PACKAGES}
    _show("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for name, version in versions.items():
        _show(name, version or "not installed")
    _show("kernel cache", Settings().cache_dir)
    problems = _show_hardware()
    if absent := [name for name in _CUDA_PACKAGES if not versions[name]]:
        which = "the CUDA packages" if len(absent) == len(_CUDA_PACKAGES) else ", ".join(absent)
        problems.append(f"a GPU needs {which}: {INSTALL_HINT}")
    print("\nThe CPU backend is ready. For a GPU:" if problems else "\nNothing is missing.")
    for problem in problems:
        print(f"- {problem}")
    return 0


def _show(label: str, value: object) -> None:
    print(f"{label:<21}{value}")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _show_hardware() -> list[str]:
    """Gives what is wrong with it."""
    try:
        driver = Driver()
        cuda = driver.cuda_version()
        _show("driver", f"CUDA {_dotted(cuda)}")
        gpus = [driver.gpu(ordinal) for ordinal in range(count_gpus())]
    except OSError:
        _show("driver", "not found")
        _show("default device", "cpu")
        return [f"there is no driver: on a machine with an NVIDIA GPU, {_DRIVER_HINT}"]
    except BaracudaError as error:
        return [str(error)]
    for gpu in gpus:
        memory = f"{gpu.memory_size / 2**30:.1f} GiB"
        _show(gpu.device, f"{gpu.name}, {memory}, compute capability {_dotted(gpu.capability)}")
    _show("default device", gpus[0].device if gpus else "cpu")
    return list(_shortcomings(cuda, gpus))


def _shortcomings(cuda: tuple[int, int], gpus: list[Gpu]) -> Iterator[str]:
    if cuda < OLDEST_CUDA:
        yield f"the driver supports only CUDA {_dotted(cuda)}: {_DRIVER_HINT}"
    if not gpus:
        yield "the driver shows no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    for gpu in gpus:
        if gpu.capability < OLDEST_CAPABILITY:
            oldest = _dotted(OLDEST_CAPABILITY)
            yield f"{gpu.device} is too old: it takes compute capability {oldest} (Ampere) or newer"


def _dotted(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
