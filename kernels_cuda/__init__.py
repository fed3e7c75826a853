"""CUDA C++ kernels, and the planners that turn a message into calls to them and to libraries."""

from kernels_cuda.map import dense
from kernels_cuda.plan import Builder, planner

__all__ = ["Builder", "dense", "planner"]
