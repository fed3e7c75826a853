"""Plans the solver family, from a few steps that each have a kernel and a library's call."""

from kernels_cuda.solver import factorisations, spectra, systems

__all__ = ["factorisations", "spectra", "systems"]
