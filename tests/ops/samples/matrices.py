"""Fills for matrices. They are well conditioned, so that results can be compared."""

import numpy as np
import torch

from tests.ops.inputs import NAN, given, varied


def _orthonormal(rng, shape, dtype):
    """In PyTorch, whose threads can be limited. NumPy's crawl when tests run side by side."""
    return torch.linalg.qr(torch.from_numpy(varied(rng, shape, dtype))).Q


def _with_spectrum(rng, shape, dtype, spectrum):
    basis = _orthonormal(rng, shape, dtype)
    matrices = basis * torch.from_numpy(spectrum)[..., None, :] @ basis.mH
    return ((matrices + matrices.mH) / 2).numpy()


def with_singular_values(rng, shape, dtype, values):
    u, v = (_orthonormal(rng, (*shape[:-2], n, min(shape[-2:])), dtype) for n in shape[-2:])
    return (u * torch.from_numpy(values)[..., None, :] @ v.mH).numpy()


def definite(rng, shape, dtype):
    return _with_spectrum(rng, shape, dtype, rng.uniform(1, 3, shape[:-1]))


def hermitian(rng, shape, dtype):
    return _with_spectrum(rng, shape, dtype, rng.uniform(-3, 3, shape[:-1]))


def degenerate(rng, shape, dtype):
    return _with_spectrum(rng, shape, dtype, rng.integers(0, 3, shape[:-1]))


def regular(rng, shape, dtype):
    """Neither symmetric nor heavy on the diagonal, so that it needs pivoting."""
    values = rng.uniform(1, 3, (*shape[:-2], min(shape[-2:])))
    return with_singular_values(rng, shape, dtype, values)


def spaced(rng, shape, dtype):
    """With singular values so far apart that each has its own vectors."""
    return with_singular_values(rng, shape, dtype, np.linspace(3, 1, min(shape[-2:])))


def rotation(rng, shape, dtype):
    """Its eigenvectors are orthogonal and, if it is real, most come in conjugate pairs."""
    return 2 * _orthonormal(rng, shape, dtype).numpy()


def lower_only(rng, shape, dtype):
    return np.where(np.tri(shape[-1], dtype=bool), definite(rng, shape, dtype), NAN)


def upper_only(rng, shape, dtype):
    return lower_only(rng, shape, dtype).mT


def spoiled(position, value, shape=(4, 3, 3), dtype="float32"):
    """Identity matrices, one of which has `value` in the middle."""
    matrices = np.broadcast_to(np.eye(*shape[-2:]), shape).copy()
    matrices[(*position, 1, 1)] = value
    return given(matrices, dtype)


def part_of(factorise, index, shape, dtype):
    """A fill that is one result of a factorisation. All its parts are of the same matrices."""

    def factors(*_):
        source = regular(np.random.default_rng(1), shape, dtype)
        return factorise(torch.from_numpy(source))[index].numpy()

    return factors


def error(eps, expected, *args, **kwargs):
    """LAPACK's bounds have this form: the order, times epsilon, times the norm."""
    norm = expected.abs().max() if expected.numel() else 0.0
    return 8 * (max(args[0].shape[-2:]) + 4) * eps.computed * norm
