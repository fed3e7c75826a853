"""Finds the kernels that a sample would launch, with no device and no data."""

import asyncio

from baracuda_actor import Tensor, ops
from baracuda_actor.creation import Creation
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.passes import optimise
from baracuda_actor.pipelines.traced import Place
from baracuda_actor.pipelines.tracer import trace_composite
from baracuda_protocol import Empty, Layout
from baracuda_protocol.dtypes import named
from baracuda_protocol.request import Composite
from kernels_cuda.planning import plan
from tests.ops.inputs import ARRANGEMENTS
from tests.ops.table import views_of


class Planner(Creation):
    """An owner of tensors that plans each request, and keeps the kernels."""

    def __init__(self, is_hopper):
        self.is_hopper = is_hopper
        self.kernels = set()

    def take(self, sample):
        stored = [(ARRANGEMENTS[x.layout].stored(x.shape), x.dtype) for x in sample.inputs()]
        storages = [self._tensor(Layout.dense(shape, named(dtype))) for shape, dtype in stored]
        args, kwargs = sample.bind(views_of(sample, storages))
        (getattr(ops, sample.op, None) or getattr(self, sample.op))(*args, **kwargs)

    def submit(self, request):
        if (views := request.views()) is not None:
            return request.pack([self._tensor(layout.rebased()[0]) for layout in views])
        layouts = [layout.checked() for layout in request.infer()]
        if any(layout.size for layout in layouts) and not isinstance(request, Empty):
            for one in self._plans(request, layouts):
                self.kernels.update(one.kernels())
        results = [*map(self._tensor, layouts)]
        if request.is_deferred():  # As if the data had given the smallest result.
            measure = int(all(x.layout.size for x in request.tensors()))
            return asyncio.run(request.finish(self.send, results[:-1], measure))
        return request.pack(results)

    async def send(self, request):
        return self.submit(request)

    def _plans(self, request, layouts):
        if isinstance(request, Composite):
            nodes = optimise(trace_composite(request)).nodes
            return [plan_of(node, self.is_hopper) for node in nodes]
        outline = request.over(x.over(slot) for slot, x in enumerate(request.tensors()))
        return [plan(outline, layouts, self.is_hopper)]

    def _tensor(self, layout):
        return Tensor(layout, Place(0), self)


def kernels_of(samples, is_hopper):
    planner = Planner(is_hopper)
    for sample in samples:
        planner.take(sample)
    return planner.kernels
