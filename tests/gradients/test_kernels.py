"""The backwards that have kernels, at sizes and strides that reach each branch of their plans."""

from dataclasses import replace

import pytest

import baracuda_protocol as messages
from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops, value_and_grad
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_protocol import Backward, loss_entropy
from baracuda_protocol.index_backward import EmbeddingBackward
from baracuda_protocol.loss_entropy import IndexCrossEntropyBackward, LinearCrossEntropyBackward
from baracuda_protocol.norm_backward import LayerNormBackward, RmsNormBackward, SoftmaxBackward
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from tests.gradients import autograd
from tests.gradients.test_rules import graph_of
from tests.kernels.test_compile import assert_compiles, skeleton_of
from tests.ops import oracle
from tests.ops.inputs import Input, below, not_finite, positive, spread
from tests.ops.rows import call
from tests.ops.samples.loss_classes import CLASSES, scores, targets, wide_cross_entropies
from tests.ops.samples.loss_linear import halves
from tests.ops.samples.norm import affine, weighted
from tests.ops.table import OPS, run
from tests.pipelines.support import listed

pytestmark = pytest.mark.asyncio(loop_scope="session")

# Part of a warp and a whole block to a row, in packs and not, and then rows that are read twice.
SHAPES = [(70, 40), (3, 5000), (3, 2049), (3, 8200), (2, 4099)]
STEPPED = Input((CLASSES,), fill=positive, layout="stepped")


def lookup(rows, dtype, **options):
    return call(Input((4, 5), "int32", below(min(rows, 9))), Input((rows, 12), dtype), **options)


def in_chunks(samples, dtype, **options):
    matrices = Input((samples, 4), dtype, halves), Input((33, 4), dtype, halves)
    return call(*matrices, Input((samples,), "int64", below(33)), 3, **options)


SAMPLES = {
    "softmax": [
        *(call(Input(shape, "bfloat16", spread(0, 4)), -1) for shape in SHAPES),
        call(Input((6, 300), fill=not_finite), -1),
        call(Input((3, 40, 1), layout="batches_swapped"), 1),
    ],
    "log_softmax": [call(Input((6, width), fill=not_finite), -1) for width in (300, 4100)],
    "layer_norm": [
        *(affine(shape, "bfloat16") for shape in SHAPES),
        *(affine((9, 40), layout=layout) for layout in ("padded", "offset", "transposed")),
        affine((5, 1000), "float64", spread(1e5, 1)),
        affine((140, 1028), "float64"),  # In these two, a block takes several rows.
        affine((266, 2049), "float64"),
        affine((0, 8)),
        call(Input((9, 40), "bfloat16"), (40,), Input((40,), layout="stepped")),
        call(Input((9, 40)), (40,), bias=Input((40,))),
    ],
    "rms_norm": [weighted(shape, "bfloat16") for shape in SHAPES[::3]],
    "cross_entropy": [
        *wide_cross_entropies(),
        call(scores(), targets(*[3] * 6), ignore_index=3),
        call(scores(), targets(0, 6, 3, 3, 1, 5), STEPPED, ignore_index=3, label_smoothing=0.2),
    ],
    "embedding": [
        lookup(9, "float32", padding_idx=-2),
        *(lookup(rows, "bfloat16", padding_idx=2) for rows in (9, 50)),
    ],
    "linear_cross_entropy": [
        in_chunks(300, "float32", reduction="none"),
        *(in_chunks(samples, "bfloat16") for samples in (300, 700)),
    ],
}
ROWS = [replace(sample, op=name) for name, samples in SAMPLES.items() for sample in samples]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(loss_entropy, "MIN_LOGITS", 1)
    monkeypatch.setattr(loss_entropy, "MAX_CHUNK", 128)


@pytest.mark.parametrize("sample", ROWS, ids=str)
async def test_gradients_match_pytorch(gpu, sample):
    await autograd.check(gpu, sample)


@pytest.mark.parametrize("reduction", ["none", "mean"])
async def test_a_loss_in_chunks_matches_pytorch_and_its_backward_gives_it_too(gpu, reduction):
    sample = replace(in_chunks(300, "float32", reduction=reduction), op="linear_cross_entropy")
    ran = await run(gpu, sample)
    fields, (loss,) = vars(autograd.request_of(sample, ran.storages)), ran.results
    again, _ = gpu.submit(LinearCrossEntropyBackward(**fields, grad=loss, wrt=("input",)))
    for one in (loss, again):
        oracle.assert_matches(OPS[sample.op], sample, ran.arrays, [await one.numpy()])


async def test_the_kernels_compile():
    plans = (plan_of(node, True) for sample in ROWS for node in graph_of(sample).nodes)
    kernels = sorted({kernel for plan in plans for kernel in plan.kernels()})
    Compiler("sm_90").check(source_of(kernels))
    each = {skeleton_of(one): one for one in kernels}
    assert_compiles("sm_80", [each["RowBackward"], each["CrossEntropy"]])


async def test_any_one_gradient_may_be_asked_for_alone(gpu):
    x, row, target = gpu.randn(3, 8, seed=1), gpu.randn(8, seed=2), gpu.arange(3)
    requests = {
        messages.LayerNorm(x, 8, row, row): x,
        messages.LinearCrossEntropy(x, x, target): row[0],
    }
    for request, grad in requests.items():
        for name, whole in gpu.submit(Backward(request, grad))._asdict().items():
            (alone,) = gpu.submit(Backward(request, grad, wrt=name))
            assert (await alone.numpy() == await whole.numpy()).all()


async def test_group_norm_stores_nothing_as_large_as_its_input_but_the_gradient():
    x, weight = Input((2, 4, 5, 5), "bfloat16"), Input((4,), "bfloat16")
    nodes = graph_of(replace(call(x, 2, weight), op="group_norm")).nodes
    large = [one.dtype.name for node in nodes for one in node.results if one.layout.size >= 200]
    assert large == ["bfloat16"] * 2  # One is the gradient that it is given.


async def test_a_pipeline_with_these_kernels_can_be_saved(gpu, tmp_path):
    def loss(weights, tokens):
        x = ops.layer_norm(ops.embedding(tokens, weights[0]), 8, weights[1], weights[1])
        x = ops.log_softmax(ops.softmax(ops.rms_norm(x, 8, weights[1]), -1), -1)
        return ops.cross_entropy(x, tokens) + ops.linear_cross_entropy(x, weights[0], tokens)

    weights, tokens = (gpu.randn(5, 8, seed=1), gpu.randn(8, seed=2)), gpu.arange(4)
    step = gpu.pipeline(lambda tokens: value_and_grad(loss)(weights, tokens)[1])
    expected = await listed(*step(tokens))
    await step.save(tmp_path / "step")
    assert await listed(*(await gpu.load_pipeline(tmp_path / "step"))(tokens)) == expected


async def test_a_bad_index_raises_for_a_table_of_halves(gpu):
    grad, index = gpu.ones(2, 4, dtype="float16"), await gpu.upload([1, 50])
    with pytest.raises(IndexOutOfRangeError, match="index 50 is outside the 9 rows"):
        await gpu.ask(EmbeddingBackward(grad, index, 9))


async def test_the_kernels_messages_check_what_they_are_given(gpu):
    x, row, index = gpu.ones(3, 8), gpu.ones(8), gpu.arange(3)
    causes = {
        r"grad is float32 \(8,\)": SoftmaxBackward(row, x),
        "no dimension": SoftmaxBackward(row[0], row[0]),
        "input is int64": SoftmaxBackward(index, index),
        "bias has shape": LayerNormBackward(x, x, 0.1, ("input",), row, x),
        r"wrt is \('weight',\)": RmsNormBackward(x, x, 0.1, ("weight",)),
        r"wrt is \('input', 'input'\)": RmsNormBackward(x, x, 0.1, ("input", "input")),
        r"must be float32 \(\)": IndexCrossEntropyBackward(x, index, grad=row),
        "target is float32": IndexCrossEntropyBackward(x, x, grad=row[0]),
        "label_smoothing must be 0": loss_entropy.IndexNllLoss(x, index, label_smoothing=0.1),
        r"wrt is \(\)": LinearCrossEntropyBackward(x, x, index, grad=row[0], wrt=()),
        r"must be float32 \(2, 8\)": EmbeddingBackward(x, index[:2], 5),
        "padding_idx 5": EmbeddingBackward(x, index, 5, 5),
        "rows=-1": EmbeddingBackward(x, index, -1),
    }
    for cause, request in causes.items():
        with pytest.raises(InvalidRequestError, match=cause):
            await gpu.ask(request)
