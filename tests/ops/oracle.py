"""Asks PyTorch what a sample should give, and compares a result with that."""

import warnings

import ml_dtypes
import numpy as np
import torch

from baracuda_actor.cpu.gguf import dequantized
from baracuda_protocol.dtypes import named, packing_of
from tests.ops.inputs import BOOL, COMPLEX, FLOAT8, FLOATS, INTEGERS, NIBBLES
from tests.ops.rows import Precision

# PyTorch has few ops for these dtypes, so one of the same kind tells the result's dtype.
STAND_INS = dict.fromkeys(("uint16", "uint32", "uint4"), "uint8") | {"int4": "int8"}
STAND_INS |= dict.fromkeys(FLOAT8, "float16")
WIDEST = (
    dict.fromkeys(BOOL, "bool")
    | dict.fromkeys(INTEGERS + NIBBLES, "int64")
    | dict.fromkeys(FLOATS + FLOAT8, "float64")
    | dict.fromkeys(COMPLEX, "complex128")
)


def name_of(torch_dtype):
    return str(torch_dtype).removeprefix("torch.")


def unpacked(array):
    """Packed rows as their values, which `test_gguf.py` compares with the `gguf` package."""
    return dequantized(array) if packing_of(array.dtype) else array


def wide(array):
    """The same values as a PyTorch tensor, in the widest dtype of their kind."""
    array = unpacked(array)
    with np.errstate(invalid="ignore"):  # `empty` may hold signalling NaNs.
        return torch.from_numpy(np.array(array, WIDEST[array.dtype.name], order="C"))


def native(array):
    """The values as a PyTorch tensor of their own dtype, or of its stand-in."""
    name, tensor = unpacked(array).dtype.name, wide(array)
    if STAND_INS.get(name) == "uint8":
        tensor = tensor.clamp(max=255)
    return tensor.to(getattr(torch, STAND_INS.get(name, name)))


def as_it_is(array):
    return wide(array).to(getattr(torch, array.dtype.name))


def narrowed(values, dtype):
    """Wide values as `dtype` holds them: integers wrap, and float8 and 4-bit saturate."""
    if dtype in INTEGERS:
        return wide(values.numpy().astype(dtype))
    if dtype in NIBBLES + FLOAT8:
        limits = (ml_dtypes.iinfo if dtype in NIBBLES else ml_dtypes.finfo)(named(dtype))
        values = values.clamp(int(limits.min), int(limits.max))
    return values if dtype in NIBBLES else values.to(getattr(torch, dtype)).to(values.dtype)


def ask_torch(op, sample, tensors, dtype_names=STAND_INS):
    args, kwargs = sample.bind(tensors)
    if "dtype" in kwargs:
        kwargs["dtype"] = getattr(torch, dtype_names.get(kwargs["dtype"], kwargs["dtype"]))
    with warnings.catch_warnings(action="ignore"):
        results = op.reference(*args, **kwargs)
    return list(results) if isinstance(results, tuple) else [results]


def expected_results(op, sample, arrays):
    """The dtype of each result, and its values in the widest dtype of that kind."""
    results = ask_torch(op, sample, map(native if op.needs_stand_ins else as_it_is, arrays))
    stood_for = {STAND_INS.get(x.dtype, x.dtype): x.dtype for x in sample.inputs()}
    dtypes = [name_of(result.dtype) for result in results]
    dtypes = [sample.kwargs.get("dtype", stood_for.get(name, name)) for name in dtypes]
    if sample.widen:
        results = ask_torch(op, sample, map(wide, arrays), WIDEST)
    pairs = zip(results, dtypes, strict=True)
    return dtypes, [x.resolve_conj().to(getattr(torch, WIDEST[name])) for x, name in pairs]


def allowed_error(op, sample, arrays, expected, dtype):
    if op.error is None or dtype not in FLOATS + COMPLEX:
        return None
    stored = torch.finfo(getattr(torch, dtype))
    computed = torch.finfo(torch.float64 if stored.bits == 64 else torch.float32)
    args, kwargs = sample.bind(map(wide, arrays))
    error = op.error(Precision(stored.eps, computed.eps), expected, *args, **kwargs)
    underflow = max(stored.tiny * stored.eps, computed.tiny)
    return torch.as_tensor(error).nan_to_num(0, 0) + stored.eps * expected.abs() + underflow


def assert_close(actual, expected, dtype, allowed=None):
    """Compares wide tensors. NaN and infinities, and all else if `allowed` is None, are exact."""
    assert actual.shape == expected.shape
    nearest = narrowed(expected, dtype)
    good = (actual == nearest) | (actual.isnan() & nearest.isnan())
    if allowed is not None:
        good |= nearest.isfinite() & ((actual - expected).abs() <= allowed)
    if not good.all():
        at = tuple(good.logical_not().nonzero()[0].tolist())
        margin = 0 if allowed is None else allowed.expand(good.shape)[at].item()
        raise AssertionError(
            f"{(~good).sum()} of {good.numel()} values are wrong. At {at} is {actual[at].item()}, "
            f"not {expected[at].item()} to within {margin:.3g}"
        )


def assert_matches(op, sample, arrays, results):
    """Checks downloaded results against PyTorch's on the same input arrays."""
    dtypes, expected = expected_results(op, sample, arrays)
    assert [result.dtype.name for result in results] == dtypes
    assert [result.shape for result in results] == [tuple(x.shape) for x in expected]
    actual = list(map(wide, results))
    if op.invariants is not None:
        actual, expected = op.invariants(*actual), op.invariants(*expected)
        dtypes = [name for name in dtypes if name not in INTEGERS][-1:] * len(actual)
    for ours, theirs, dtype in zip(actual, expected, dtypes, strict=True):
        assert_close(ours, theirs, dtype, allowed_error(op, sample, arrays, theirs, dtype))


def assert_same(array, expected):
    """Checks that an array has exactly the dtype and the values of a PyTorch tensor."""
    assert array.dtype.name == name_of(expected.dtype)
    actual = wide(array)
    assert_close(actual, expected.to(actual.dtype), array.dtype.name)
