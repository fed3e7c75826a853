"""Compares the gradients of a sample of the op table with those of PyTorch's autograd."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from baracuda_actor import ops
from baracuda_protocol import Backward
from baracuda_protocol.backward import gradient_dtype
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.loss_classes import ClassLoss
from tests.gradients import attention
from tests.gradients.references import REFERENCES
from tests.ops import oracle
from tests.ops.inputs import FLOATS
from tests.ops.table import OPS, arrays_of, views_of

ROUNDINGS = {32: 32, 64: 2**20}
"""By the bits that are computed in. The ill-conditioned samples are run in float64."""


def request_of(sample, tensors):
    args, kwargs = sample.bind(tensors)
    return getattr(ops, sample.op).message(*args, **kwargs)


def constants_of(request):
    """The fields for which PyTorch has no gradient."""
    has_classes = isinstance(request, ClassLoss) and request.target.dtype.name not in FLOATS
    if has_classes or request.op_name().startswith("binary_cross_entropy"):
        return {"weight", "pos_weight"}
    return {"running_mean", "running_var", "_random_samples"}


def variables_of(request, tensors):
    """The place among the sample's tensors of each field that holds floats."""
    places = {id(x): place for place, x in enumerate(tensors) if x.dtype.name in FLOATS}
    fields = {name: x for name, x in vars(request).items() if name not in constants_of(request)}
    return {name: places[id(x)] for name, x in fields.items() if id(x) in places}


def grads_for(request):
    """One for each result, other than indices."""
    rng = np.random.default_rng(1)
    return [
        np.asarray(rng.standard_normal(x.shape), gradient_dtype(x.dtype))
        if x.dtype != "int64"
        else None
        for x in request.views() or request.infer()
    ]


def ask_autograd(sample, tensors, grads, places):
    """The first result, and the gradients."""
    op = OPS[sample.op]
    op = replace(op, reference=REFERENCES.get(op.name, op.reference))
    variables = [tensors[place].requires_grad_() for place in places]
    results = oracle.ask_torch(op, sample, tensors, oracle.WIDEST)
    pairs = zip(results, grads, strict=True)
    total = sum((x * oracle.wide(grad)).sum() for x, grad in pairs if grad is not None)
    if not total.requires_grad:
        return results[0], list(map(torch.zeros_like, variables))
    return results[0], torch.autograd.grad(total, variables, materialize_grads=True)


def allowed_error(expected, dtypes):
    """One rounding to the narrowest dtype, and some of a typical term where that is computed."""
    stored = max((torch.finfo(getattr(torch, name)) for name in dtypes), key=lambda x: x.eps)
    computed = torch.finfo(torch.float64 if stored.bits == 64 else torch.float32)
    sizes = expected.abs().nan_to_num(0, 0)
    terms = sizes + (sizes.median() if sizes.numel() else 0) + 1
    return stored.eps * sizes + ROUNDINGS[computed.bits] * computed.eps * terms


def further_errors(sample, request, inputs, grads, expected):
    """By field, for an op that rounds on its way."""
    if sample.op == "linear_cross_entropy" and request.input.dtype.itemsize == 2:
        eps = torch.finfo(getattr(torch, request.input.dtype.name)).eps  # Of the logits' gradients.
        return {name: eps * x.abs().nan_to_num(0, 0).mean() for name, x in expected.items()}
    if sample.op != "scaled_dot_product_attention":
        return {}
    args, kwargs = sample.bind([x.detach() for x in inputs])
    dtype = getattr(torch, request.query.dtype.name)
    return attention.errors(dtype, list(map(oracle.wide, grads)), *args, **kwargs)


def where_defined(request, tensors, result, shape):
    """PyTorch's vector and scalar loops disagree where a function's values are not finite."""
    if not isinstance(request, Pointwise):
        return torch.tensor(True)
    spoilt = sum(~one.isfinite() for one in (*tensors, result))
    return spoilt.sum_to_size(shape) == 0


async def stepped(gpu, array):
    """Its elements lie two apart, between NaNs."""
    pairs = np.stack([array, np.full_like(array, np.nan)], -1)
    return (await gpu.upload(pairs.reshape(-1)))[::2].reshape(array.shape)


async def check(gpu, sample, has_stepped_grads=False):
    storages = arrays_of(sample)
    tensors = views_of(sample, [await gpu.upload(one) for one in storages])
    request = request_of(sample, tensors)
    variables, grads = variables_of(request, tensors), grads_for(request)
    upload = partial(stepped, gpu) if has_stepped_grads else gpu.upload
    given = [None if one is None else await upload(one) for one in grads]
    found = gpu.submit(Backward(request, given, wrt=[*variables]))
    inputs = list(map(oracle.wide, views_of(sample, storages)))
    result, gradients = ask_autograd(sample, inputs, grads, variables.values())
    expected = dict(zip(variables, gradients, strict=True))
    further = further_errors(sample, request, inputs, grads, expected)
    for (name, place), ours in zip(variables.items(), found, strict=True):
        assert (ours.shape, ours.dtype) == (tensors[place].shape, tensors[place].dtype)
        allowed = allowed_error(expected[name], [ours.dtype.name, grads[0].dtype.name])
        is_defined = where_defined(request, inputs, result, ours.shape)
        actual = oracle.wide(await ours.numpy()).where(is_defined, expected[name])
        oracle.assert_close(actual, expected[name], ours.dtype.name, allowed + further.get(name, 0))
