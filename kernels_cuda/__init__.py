"""CUDA C++ kernels, and the planners that turn a message into calls to them and to libraries."""
