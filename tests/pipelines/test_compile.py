"""The nodes of optimised graphs are planned for CUDA, and compiled. None of this needs a GPU."""

from baracuda_actor import ops
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.passes import optimise
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from tests.pipelines.programs import Maker, random_graph
from tests.pipelines.support import spec, traced


def decode(cache, table, tokens, position, scale):
    rows = ops.layer_norm(ops.embedding(tokens, table) * scale, 8, table[0])
    cache[:, position] = ops.relu(rows @ table + table[1])
    cache[:, 0] += ops.tanh(rows)
    return ops.sum(ops.cast(cache, "float32") ** 2, (1, 2))


def graphs():
    half = {"dtype": "float16"}
    yield traced(
        decode, spec(2, 5, 8, **half), spec(8, 8, **half), spec(2, dtype="int32"), int, float
    )
    yield traced(lambda x: ops.sum(Maker(x.owner).ones(3) * 2) + ops.normalize(x), spec(3, 7))


def test_fused_guarded_and_reporting_kernels_compile_together():
    nodes = [node for graph in (*graphs(), random_graph(1)) for node in optimise(graph).nodes]
    kernels = sorted({k for node in nodes for k in plan_of(node).kernels()}, key=lambda k: k.name)
    cubin = Compiler("sm_90").compile(source_of(kernels))
    assert all(kernel.name.encode() in cubin for kernel in kernels)
    for wanted in ("Fused", "Guarded", "Report"):
        assert any(wanted in kernel.struct for kernel in kernels)


def test_every_node_of_random_graphs_has_a_plan():
    nodes = [node for seed in range(60) for node in optimise(random_graph(seed)).nodes]
    planned = [node for node in nodes if plan_of(node).calls]
    assert planned == [node for node in nodes if node.request.op_name() != "empty"]
