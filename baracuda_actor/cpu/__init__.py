"""The CPU backend: each op's NumPy twin, run on the same lanes as the GPU's kernels."""
