"""What can be set for a pool, beyond the settings of each worker's service."""

from pydantic import BaseModel, ConfigDict, Field


class PoolSettings(BaseModel):
    """How workers are supervised, and what one client may take. Times are in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    start_timeout: float = Field(default=600.0, gt=0)
    """How long a worker may take to start, with its setup and its deployments."""
    hang_timeout: float = Field(default=30.0, ge=1)
    """How long its event loop may be silent before it is replaced."""
    max_restarts: int = Field(default=10, ge=0)
    """How often, within `restart_window`, one worker is replaced. Then its place stays empty."""
    restart_window: float = Field(default=60.0, gt=0)
    retries: int = Field(default=2, ge=0, le=10)
    """How often a call of a deployment with no state is made again, after losing its worker."""
    client_requests: int = Field(default=16_384, ge=1, le=2**22)
    """How many unfinished requests a client may have on a worker, or `mailbox_size` if less."""
    client_memory: int | None = Field(default=None, ge=1, lt=2**62)
    """The bytes of tensors that it may hold there. By default, the service's whole limit."""
