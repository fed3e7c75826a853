"""Each pass alone, on traced graphs. None of this needs a device."""

import itertools
import random

import numpy as np
import pytest

from baracuda_actor import ops
from baracuda_actor.pipelines.passes import boundary, checks, epilogues, fusion, optimise, prune
from baracuda_actor.pipelines.passes.indexing import through
from baracuda_actor.pipelines.run import Run
from baracuda_protocol.fused import Fused
from baracuda_protocol.layout import Layout
from tests.pipelines.support import spec, traced

X, ROW, INDICES = spec(4, 4), spec(4), spec(4, dtype="int64")


def names(graph):
    """Each node as its op, or as the steps and the reader that it fuses."""

    def name(request):
        if not isinstance(request, Fused):
            return request.op_name()
        steps = [step.function.lower() for step in request.steps if step.function != "Identity"]
        return "+".join([*steps, *([request.reader.op_name()] if request.reader else [])])

    return [name(node.request) for node in graph.nodes]


def test_dead_nodes_go_and_writes_to_arguments_stay():
    def function(x, y):
        ops.exp(ops.neg(x))
        made = x * 2
        result = ops.abs(made)
        made += 1
        y -= ops.sqrt(x)
        return result

    graph = prune.drop_dead(traced(function, X, X))
    assert names(graph) == ["mul", "abs", "sqrt", "sub_in_place"]


def test_a_view_that_is_assigned_to_itself_is_not_written():
    def function(x, y):
        x[1:] += y
        x[0] = x[1]
        x[0] = 1

    graph = prune.drop_dead(traced(function, X, ROW))
    assert names(graph) == ["add_in_place", "clone", "assign", "assign"]


def test_work_on_no_elements_goes():
    assert names(prune.drop_dead(traced(lambda x: ops.sum(ops.exp(x)[:0] * 2), X))) == ["sum"]


def test_repeated_chains_are_merged():
    graph = prune.merge_repeated(traced(lambda x: ops.exp(x * 2) + ops.exp(x * 2), X))
    assert names(graph) == ["mul", "exp", "add"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda x: x * 1, lambda x: x * 1.0),
        (lambda x: x * 0.0, lambda x: x * -0.0),
        (lambda x: -x, lambda x: -x.T),
        (lambda x: -x[:2], lambda x: -x[2:]),
        (lambda x: ops.sum(x, 0), lambda x: ops.sum(x, 1)),
    ],
)
def test_nodes_that_differ_are_not_merged(first, second):
    graph = traced(lambda x: first(x) + second(x), spec(4, 4, dtype="int32"))
    assert len(prune.merge_repeated(graph).nodes) == 3


@pytest.mark.parametrize("written", ["input", "result"])
def test_a_write_keeps_equal_nodes_apart(written):
    def function(x):
        first = ops.exp(x)
        (x if written == "input" else first)[0] = 0
        return first + ops.exp(x)

    assert names(prune.merge_repeated(traced(function, X))).count("exp") == 2


@pytest.mark.parametrize(
    ("function", "has_bias", "activation", "left"),
    [
        (lambda x, w, b: ops.relu(x @ w + b), True, "relu", []),
        (lambda x, w, b: ops.gelu(b[None] + ops.linear(x, w), "tanh"), True, "gelu_tanh", []),
        (lambda x, w, b: ops.gelu(x @ w + b), True, None, ["gelu"]),
        (lambda x, w, b: ops.relu(x @ w) + b, False, "relu", ["add"]),
        (lambda x, w, b: ops.linear(x, w, b) + b, True, None, ["add"]),
        (lambda x, w, b: ops.linear(x, w) + b[:, None], False, None, ["add"]),
        (lambda x, w, b: ops.linear(x, w) + b[None, None], False, None, ["add"]),
        (lambda x, w, b: ops.linear(x, w).T + b, False, None, ["add"]),
        (lambda x, w, b: ops.add(ops.linear(x, w), b, alpha=2), False, None, ["add"]),
        (lambda x, w, b: ops.relu(y := ops.linear(x, w)) * y, False, None, ["relu", "mul"]),
    ],
)
def test_only_a_row_and_a_known_activation_join_a_product(function, has_bias, activation, left):
    graph = epilogues.fold_epilogues(traced(function, X, X, ROW))
    product = graph.nodes[0].request
    assert names(graph) == ["linear", *left]
    assert (product.bias is not None, product.activation) == (has_bias, activation)


def test_a_product_does_not_move_past_a_write_to_its_input():
    def function(x, w, b):
        y = x @ w
        x[...] = 0
        return y + b

    graph = epilogues.fold_epilogues(traced(function, X, X, ROW))
    assert names(graph) == ["matmul", "assign", "add"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, b: ops.exp(ops.cast(x * 2, "float16")) + b, ["mul+exp+add"]),
        (lambda x, b: (y := ops.exp(x)) * y, ["exp+mul"]),
        (lambda x, b: ops.exp(x).T[::-1, 1:] * 2, ["exp+mul"]),
        (lambda x, b: ops.sum(x * x, 1), ["mul+sum"]),
        (lambda x, b: ops.softmax(x + b, -1), ["add+softmax"]),
        (lambda x, b: ops.layer_norm(x + x, 4, b * 2), ["mul", "add+layer_norm"]),
        (lambda x, b: (y := ops.exp(x)) + y.T, ["exp", "add"]),
        (lambda x, b: (y := ops.exp(x)) / ops.sum(y), ["exp", "sum", "div"]),
        (lambda x, b: (y := ops.exp(x), y + 1), ["exp", "add"]),
        (lambda x, b: ops.exp(x) @ x, ["exp", "matmul"]),
        (lambda x, b: x.__iadd__(x * 2), ["mul+add"]),
        (lambda x, b: x.__iadd__(x.T * 2), ["mul", "add_in_place"]),
    ],
)
def test_what_is_fused(function, expected):
    assert names(fusion.fuse(traced(function, X, ROW))) == expected


def test_a_widening_cast_is_repeated_for_the_kernels_that_can_take_it_in():
    def norm(x):
        wide = ops.cast(x, "float32")
        return wide / ops.mean(wide * wide, -1, keepdim=True)

    def product(x):
        wide = ops.cast(x, "float32")
        return wide @ ops.exp(wide)

    halves = spec(4, 4, dtype="float16")
    assert names(optimise(traced(norm, halves))) == ["mul+mean", "div"]
    assert names(optimise(traced(product, halves))) == ["cast", "exp", "matmul"]


def test_a_value_is_not_computed_after_its_input_has_changed():
    def function(x):
        y = ops.exp(x)
        x[0] = 0
        return -y

    assert names(fusion.fuse(traced(function, X))) == ["exp", "assign", "neg"]


def test_kernels_stay_within_their_limits():
    def function(*terms):
        total = sum(terms)
        for step in range(300):
            total = total * step
        return total

    requests = [node.request for node in fusion.fuse(traced(function, *[X] * 100)).nodes]
    assert sum(len(request.steps) for request in requests) == 400 and len(requests) < 15
    for request in requests:
        assert len(request.steps) <= fusion.MAX_STEPS
        assert len(request.tensors()) <= fusion.MAX_TENSORS
        assert len(request.scalar_names()) <= fusion.MAX_NUMBERS


def test_a_long_chain_is_stored_rather_than_repeated_for_a_broadcast():
    def function(x, b):
        for _ in range(20):
            b = ops.tanh(b)
        return x + b

    stored, repeated = fusion.fuse(traced(function, X, ROW)).nodes
    assert stored.results[0].shape == ROW.shape
    assert len(repeated.request.steps) == fusion.MAX_REPEATED_STEPS + 1


def test_one_step_is_stored_if_a_huge_broadcast_would_repeat_it():
    def function(x, b):
        return x + ops.tanh(b) + ops.cast(b, "float16")

    stored, _ = fusion.fuse(traced(function, spec(2**23, 8), spec(8))).nodes
    assert stored.request.op_name() == "tanh"


def test_each_output_gets_a_storage_and_is_copied_only_if_it_must_be():
    def function(x):
        y = ops.exp(x)
        return ops.reshape(y, (16,)), y, ops.sqrt(x).T, x

    graph = boundary.write_outputs_directly(boundary.copy_outputs(traced(function, X)))
    assert names(graph) == ["exp", "sqrt", "clone", "clone", "clone"]
    assert len({one.handle for one in (*graph.outputs, *graph.arguments)}) == 5
    assert graph.nodes[0].results[0].handle == graph.outputs[0].handle


def test_numbers_become_nodes_that_know_their_position():
    graph = boundary.load_numbers(traced(lambda n, x, s: x * s + n, int, X, float))
    loads = [(node.request.position, node.results[0].dtype.name) for node in graph.nodes[:2]]
    assert loads == [(0, "int64"), (1, "float64")] and len(graph.arguments) == 1


def test_small_arguments_of_several_library_calls_are_copied_once():
    def staged(function, layout):
        return names(boundary.stage_arguments(traced(function, layout)))

    assert staged(lambda x: x @ x @ x, X) == ["clone", "matmul", "matmul"]
    assert staged(lambda x: x @ x, X) == ["matmul"]
    assert staged(lambda x: x @ x @ x, spec(1024, 1024)) == ["matmul", "matmul"]
    assert "clone" not in staged(lambda x: x.__iadd__(x @ x @ x), X)


def test_a_write_to_state_is_guarded_by_the_checks_before_it():
    def function(state, table, indices):
        state += 1
        rows = ops.embedding(indices, table)
        rows += 1
        state += rows
        state[indices[0]] = 0

    graph = checks.gather_statuses(traced(function, X, X, INDICES))
    words = [
        (node.status and node.status.layout.offset, node.guard and node.guard.layout.size)
        for node in graph.nodes[1:-1]
    ]
    assert words == [(None, None), (0, None), (None, None), (None, 1), (1, 1)]
    assert names(graph)[0] == "zeros" and names(graph)[-1] == "report"


def test_a_lone_op_reports_its_own_status_whatever_an_earlier_command_left():
    run = Run("lookup", traced(ops.embedding, INDICES, X))
    assert names(run.schedule.graph) == ["embedding"]
    assert "99" in str(run.error_of(3, 99))


def test_no_pass_takes_the_storage_of_an_empty_result():
    graph = optimise(traced(lambda x, i: (ops.embedding(i, x @ x @ x), x[:0]), X, INDICES))
    assert graph.outputs[1].handle not in {x.handle for node in graph.nodes for x in node.results}


def offsets(layout):
    steps = np.tensordot(np.array(layout.strides, int), np.indices(layout.shape), 1)
    return layout.offset + steps


def test_through_reads_what_the_view_would_have_read():
    rng, found = random.Random(0), 0
    for _ in range(4000):
        shape = tuple(rng.choices(range(1, 5), k=rng.randrange(4)))
        strides = [rng.choice([step, step, -step, 0, 7]) for step in spec(*shape).strides]
        source = Layout(shape, tuple(strides), X.dtype, 100)
        sizes = tuple(rng.choices(range(1, 4), k=rng.randrange(4)))
        steps = tuple(rng.randint(-5, 8) for _ in sizes)
        view = Layout(sizes, steps, X.dtype, rng.randrange(source.size))
        if offsets(view).min() < 0 or offsets(view).max() >= source.size:
            continue
        if (layout := through(view, source)) is not None:
            found += 1
            assert np.array_equal(offsets(layout), offsets(source).reshape(-1)[offsets(view)])
    assert found > 1000


def test_through_follows_every_permutation_and_slice():
    source = Layout((3, 4, 5), (1, 0, -3), X.dtype, 12)
    for dims, dim in itertools.product(itertools.permutations(range(3)), range(3)):
        assert through(spec(3, 4, 5).narrow(dim, 2, 2, -2).take(dims), source).shape == (
            source.narrow(dim, 2, 2, -2).take(dims).shape
        )


@pytest.mark.parametrize(
    ("granularity", "scale"),
    [("tensor", spec()), ("channel", spec(6)), ("token", spec(6)), ("group", spec(6, 2))],
)
def test_quantising_and_what_it_reads_make_one_kernel(granularity, scale):
    def function(x, scale):
        codes = ops.quantize(ops.relu(x), scale, 3, granularity=granularity)
        return ops.dequantize(codes, scale, 3, granularity=granularity)

    assert len(optimise(traced(function, spec(6, 64, dtype="bfloat16"), scale)).nodes) == 1


def test_dynamic_quantize_computes_what_it_reads():
    graph = optimise(traced(lambda x, y: ops.dynamic_quantize(ops.silu(x) * y), X, X))
    assert names(graph) == ["silu+mul+dynamic_quantize"]
