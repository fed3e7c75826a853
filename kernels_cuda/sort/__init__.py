"""Plans the ops that sort and search."""

from kernels_cuda.sort import histogram, ordering, search

__all__ = ["histogram", "ordering", "search"]
