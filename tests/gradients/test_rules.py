"""Every op's backward, against PyTorch's autograd."""

import pytest

from baracuda_actor import InvalidRequestError
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.passes import optimise
from baracuda_protocol import Backward, Ones
from baracuda_protocol.backward import gradient_dtype
from tests.gradients import autograd
from tests.gradients.samples import DIFFERENTIABLE, NO_BACKWARD, chosen, usable
from tests.ops.inputs import FLOATS
from tests.ops.table import OPS, arrays_of, views_of
from tests.pipelines.support import spec, traced

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.mark.parametrize("name", DIFFERENTIABLE)
async def test_gradients_match_pytorch(gpu, name):
    for number, sample in enumerate(chosen(name)):
        try:
            await autograd.check(gpu, sample, has_stepped_grads=number % 2 == 1)
        except Exception as error:
            error.add_note(str(sample))
            raise


async def test_an_op_with_no_backward_is_refused_by_name(gpu):
    refused = []
    for name in set(NO_BACKWARD.split()) & OPS.keys():
        for sample in usable(name)[:1]:
            tensors = views_of(sample, [await gpu.upload(one) for one in arrays_of(sample)])
            request = autograd.request_of(sample, tensors)
            grads = [gpu.ones(x.shape, dtype=gradient_dtype(x.dtype)) for x in request.infer()]
            if request.infer()[0].dtype.name in FLOATS:
                with pytest.raises(InvalidRequestError, match=f"{name}.* has no backward"):
                    gpu.submit(Backward(request, grads))
                refused.append(name)
    assert {"lgamma", "gemm", "axpy", "trsm"} <= set(refused)


def graph_of(sample):
    def backward(*storages):
        request = autograd.request_of(sample, tensors := views_of(sample, storages))
        grads = [x if x is None else ones(tensors[0], x) for x in autograd.grads_for(request)]
        wrt = [*autograd.variables_of(request, tensors)]
        return tensors[0].owner.submit(Backward(request, grads, wrt=wrt))

    return optimise(
        traced(backward, *(spec(*x.shape, dtype=x.dtype.name) for x in arrays_of(sample)))
    )


def ones(beside, array):
    return beside.owner.submit(Ones(array.shape, dtype=array.dtype))


async def test_every_backward_has_plans_for_a_gpu():
    nodes = [node for name in DIFFERENTIABLE for node in graph_of(chosen(name)[0]).nodes]
    assert all(plan_of(node).calls for node in nodes)


@pytest.mark.parametrize("name", ["gelu", "mish", "tanh", "softplus", "logit"])
async def test_the_backward_of_an_activation_is_one_kernel(name):
    (node,) = graph_of(usable(name)[0]).nodes
    assert len(plan_of(node).kernels()) == 1
