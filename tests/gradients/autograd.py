"""Compares the gradients of a sample of the op table with those of PyTorch's autograd."""

import numpy as np
import torch

from baracuda_actor import ops
from baracuda_protocol import Backward
from tests.ops import oracle
from tests.ops.inputs import FLOATS
from tests.ops.table import OPS, arrays_of, views_of

CONSTANTS = {"running_mean", "running_var"}
"""PyTorch has no gradient for these fields."""
ROUNDINGS = 32


def request_of(sample, tensors):
    args, kwargs = sample.bind(tensors)
    return getattr(ops, sample.op).message(*args, **kwargs)


def variables_of(request, tensors):
    """The place among the sample's tensors of each field that holds floats."""
    places = {id(x): place for place, x in enumerate(tensors) if x.dtype.name in FLOATS}
    fields = vars(request).items()
    return {name: places[id(x)] for name, x in fields if id(x) in places and name not in CONSTANTS}


def cotangents(request):
    rng = np.random.default_rng(1)
    return [
        np.asarray(rng.standard_normal(one.shape), one.dtype) if one.dtype.name in FLOATS else None
        for one in request.views() or request.infer()
    ]


def expected_gradients(sample, arrays, grads, places):
    tensors = list(map(oracle.wide, arrays))
    variables = [tensors[place].requires_grad_() for place in places]
    results = oracle.ask_torch(OPS[sample.op], sample, tensors, oracle.WIDEST)
    pairs = zip(results, grads, strict=True)
    terms = [(x * oracle.wide(grad)).sum() for x, grad in pairs if grad is not None]
    if not any(term.requires_grad for term in terms):
        return list(map(torch.zeros_like, variables))
    return torch.autograd.grad(sum(terms), variables, materialize_grads=True)


def allowed_error(expected, dtypes, grads):
    """One rounding to the narrowest dtype, and a few of the largest term where it is computed."""
    stored = max((torch.finfo(getattr(torch, name)) for name in dtypes), key=lambda x: x.eps)
    computed = torch.finfo(torch.float64 if stored.bits == 64 else torch.float32)
    sizes = expected.abs().nan_to_num(0, 0)
    typical = sizes.mean() + 1 if sizes.numel() else 0
    return stored.eps * (sizes + stored.tiny) + ROUNDINGS * computed.eps * (sizes + typical)


async def check(gpu, sample):
    storages = arrays_of(sample)
    tensors = views_of(sample, [await gpu.upload(one) for one in storages])
    request = request_of(sample, tensors)
    variables, grads = variables_of(request, tensors), cotangents(request)
    given = [None if one is None else await gpu.upload(one) for one in grads]
    found = gpu.submit(Backward(request, given, wrt=[*variables]))
    expected = expected_gradients(sample, views_of(sample, storages), grads, variables.values())
    for (name, place), ours, theirs in zip(variables.items(), found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (tensors[place].shape, tensors[place].dtype), name
        dtypes = [ours.dtype.name, *(one.dtype.name for one in grads if one is not None)]
        allowed = allowed_error(theirs, dtypes, grads)
        try:
            oracle.assert_close(oracle.wide(await ours.numpy()), theirs, ours.dtype.name, allowed)
        except AssertionError as error:
            raise AssertionError(f"{name} of {sample}: {error}") from None
