"""A WAV file as float32 samples, which can be written back in the format they came in."""

import shutil
import struct
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile

Samples = NDArray[np.float32]

_FRAMES_PER_WRITE = 2**20


@dataclass(frozen=True)
class Recording:
    path: Path
    rate: int
    samples: Samples
    """One column for each channel. Full scale is 1."""
    stored: np.dtype[Any]
    """The dtype that SciPy gave the samples, which is int32 for 24 bits."""

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.exists() and not path.is_file():  # Writing reads it again, which a pipe cannot do.
            raise ValueError(f"{path} is not a regular file")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            try:
                rate, data = wavfile.read(file)
            except Exception as error:  # SciPy reports a damaged header in many ways.
                raise ValueError(f"{path} is not a PCM or float WAV file: {error}") from error
        zero, scale = _zero_and_scale(data.dtype)
        samples = (data.astype(np.float32) - zero) / scale
        if rate < 1 or not np.isfinite(samples).all():
            raise ValueError(f"{path} has no sample rate, or samples that are not finite")
        return cls(path, rate, samples[:, None] if samples.ndim == 1 else samples, data.dtype)

    def write_copy(self, path: Path, samples: Samples) -> None:
        """Copies the file with other samples in it, which keeps its format and its tags."""
        offset, frame_size = _locate_samples(self.path)
        width = frame_size // samples.shape[1]
        shutil.copyfile(self.path, path)
        with path.open("r+b") as file:
            file.seek(offset)
            for start in range(0, len(samples), _FRAMES_PER_WRITE):
                file.write(_encode(samples[start : start + _FRAMES_PER_WRITE], self.stored, width))


def _zero_and_scale(dtype: np.dtype[Any]) -> tuple[int, int]:
    scale = 1 if dtype.kind == "f" else 2 ** (8 * dtype.itemsize - 1)
    return (scale if dtype.kind == "u" else 0), scale


def _locate_samples(path: Path) -> tuple[int, int]:
    """Where the samples start, and the bytes in a frame of them. SciPy tells neither."""
    with path.open("rb") as file:
        order = ">" if file.read(12).startswith(b"RIFX") else "<"
        frame_size = 0
        while True:
            name, size = struct.unpack(f"{order}4sI", file.read(8))
            if name == b"data":
                return file.tell(), frame_size
            body = file.read(size + size % 2)
            if name == b"fmt ":
                (frame_size,) = struct.unpack_from(f"{order}H", body, 12)


def _encode(samples: Samples, dtype: np.dtype[Any], width: int) -> bytes:
    """The samples in `width` bytes each, with the kind and byte order of `dtype`."""
    if dtype.kind == "f":
        return samples.astype(dtype).tobytes()
    scale = 2.0 ** (8 * width - 1)
    levels = np.rint(samples.astype(np.float64) * scale).clip(-scale, scale - 1)
    integers = (levels + _zero_and_scale(dtype)[0]).astype("<i8", order="C")
    low_bytes: NDArray[np.uint8] = integers.reshape(-1, 1).view(np.uint8)[:, :width]
    return (low_bytes[:, ::-1] if dtype.str.startswith(">") else low_bytes).tobytes()
