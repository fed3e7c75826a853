"""The table of op samples, and how to run one. Nothing here needs pytest."""

import importlib
import pkgutil
from typing import NamedTuple

import numpy as np

from baracuda_actor import ops
from tests.ops import samples

_MODULES = pkgutil.iter_modules(samples.__path__, f"{samples.__name__}.")
FAMILIES = [importlib.import_module(module.name) for module in _MODULES]
OPS = {op.name: op for family in FAMILIES for op in getattr(family, "OPS", ())}


def every_sample():
    """Yields each `(op, sample)`. A sample whose `error` is set is a bad request."""
    for op in OPS.values():
        for sample in op.samples():
            yield op, sample


class Run(NamedTuple):
    arrays: list
    """The storage of each input, as it was uploaded."""
    storages: list
    """The same on the device."""
    result: object
    """What the op returned, which may still be pending."""

    @property
    def results(self):
        return list(self.result) if isinstance(self.result, tuple) else [self.result]


def arrays_of(sample):
    """The storage of each input. It is the same on every call."""
    rng = np.random.default_rng(0)
    return [recipe.storage(rng) for recipe in sample.inputs()]


def views_of(sample, storages):
    return [recipe.view(stored) for recipe, stored in zip(sample.inputs(), storages, strict=True)]


async def run(gpu, sample):
    """Uploads a sample's inputs and submits it. It waits only if the result has no shape yet."""
    arrays = arrays_of(sample)
    storages = [await gpu.upload(array) for array in arrays]
    args, kwargs = sample.bind(views_of(sample, storages))
    function = getattr(ops, sample.op, None) or getattr(gpu, sample.op)
    result = function(*args, **kwargs)
    return Run(arrays, storages, await result if OPS[sample.op].is_awaited(sample) else result)
