from types import SimpleNamespace

import pytest


def import_cupy():
    return pytest.importorskip("cupy")


def import_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax


def interface_only(array, **changes):
    """An array of a library that knows no DLPack."""
    interface = array.__cuda_array_interface__ | changes
    return SimpleNamespace(__cuda_array_interface__=interface, array=array)
