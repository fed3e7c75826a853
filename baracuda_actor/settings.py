"""What can be set for a service."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MIB = 2**20


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baracuda-actor"


class ActorSettings(BaseModel):
    """One actor's share of the device."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    streams: int = Field(default=1, ge=1, le=8)
    """Each has its own mailbox and handles. Only requests on one stream start in order."""
    priority: int = Field(default=0, ge=0, le=5)
    """The GPU starts the blocks of a higher priority first."""


class Settings(BaseModel):
    """The limits and strategies of one service. Sizes are in bytes and times in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    blas: ActorSettings = Field(default_factory=ActorSettings)
    solver: ActorSettings = Field(default_factory=ActorSettings)
    fft: ActorSettings = Field(default_factory=ActorSettings)
    elementwise: ActorSettings = Field(default_factory=ActorSettings)
    attention: ActorSettings = Field(default_factory=ActorSettings)
    pipelines: ActorSettings = Field(default_factory=lambda: ActorSettings(streams=2))
    """Each pipeline, or batched function, takes the next of these streams."""
    function_lanes: int = Field(default=2, ge=1, le=32)
    """Each `Service.function` takes the next of these. Any more functions share them."""
    mailbox_size: int = Field(default=65_536, ge=1, le=2**22)
    """How many unfinished requests each stream of an actor holds."""
    memory_limit: int | None = Field(default=None, ge=1, lt=2**62)
    """The most that tensors and scratch space may take. By default, all of the device."""
    staging_size: int = Field(default=64 * MIB, ge=MIB, le=2**34)
    """Pinned memory for large transfers: half for uploads, and half for downloads."""
    copy_threads: int = Field(default=8, ge=1, le=64)
    """How many threads fill or empty that memory, in each direction."""
    completion: Literal["callback", "event"] = "callback"
    """Whether the driver's stream callbacks report finished work, or threads waiting on events."""
    poll_time: float = Field(default=50e-6, ge=0, le=0.01)
    """How long a lane, or a lone awaiter, polls a GPU before it sleeps."""
    replay_poll_time: float = Field(default=1e-3, ge=0, le=0.1)
    """They go on polling for this long after a pipeline is called, unless `poll_time` is 0."""
    close_timeout: float = Field(default=30.0, ge=0)
    """How long closing waits for posted work before it fails the rest."""
    slow_request_time: float = Field(default=30.0, gt=0)
    """How long a request may run before `health` reports it."""
    max_restarts: int = Field(default=5, ge=0)
    """How often, within `restart_window`, an actor that breaks gets new handles. Then it stops."""
    restart_window: float = Field(default=60.0, gt=0)
    cache_dir: Path | None = Field(default_factory=_default_cache_dir)
    """Where compiled kernels are kept between processes. None keeps them in memory only."""
    cache_size: int = Field(default=1024 * MIB, ge=1)
    """The size at which that folder drops the kernels that were read least recently."""
    plan_cache_size: int = Field(default=4096, ge=1)
    """How many plans are kept."""
    pipeline_cache_size: int = Field(default=64, ge=1)
    """For how many layouts of its arguments a pipeline keeps a graph, and that graph's memory."""
    fft_plan_cache_size: int = Field(default=256, ge=1)
    """How many FFT plans are kept, apart from those. They hold device memory of their own."""
    fft_plan_cache_bytes: int = Field(default=256 * MIB, ge=1)
    """The most of that memory that they keep. cuFFT does not tell it, so it is an estimate."""
    gemm_candidates: int = Field(default=1, ge=1, le=32)
    """So many of cuBLASLt's algorithms are timed at a product's first call, or its warm-up."""
    portable_kernels: bool = False
    """Whether a Hopper GPU takes the paths that every other does."""
