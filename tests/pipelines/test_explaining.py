"""`explain`, as text and as DOT."""

import re

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from tests.pipelines.support import commands

X = np.ones((4, 8), np.float32)
QUOTED = r'"(?:[^"\\]|\\.)*"'


def edges(dot):
    """Each by the first lines of the labels at its ends."""
    labels = dict(re.findall(r'^(\w+) \[.*?label="(.*?)(?:\\n|")', dot, re.MULTILINE))
    return {(labels[a], labels[b]) for a, b in re.findall(r"^(\w+) -> (\w+);", dot, re.MULTILINE)}


@pytest.fixture
async def step(gpu):
    weight, bias = gpu.ones(8, 8), gpu.ones(8)

    def layer(x, scale):
        return ops.softmax(ops.relu(x @ weight + bias) * scale + 1, -1)

    return gpu.pipeline(layer)


async def test_text_shows_fusions_and_memory_without_running_anything(gpu, step):
    text = step.explain(X, 2.0)
    assert text.startswith("layer(%0: float32[4, 8], %1: float) -> float32[4, 8]\n")
    assert "6 ops traced, 3 steps run, 2 weights bound" in text
    assert "linear+bias+relu(" in text and "mul+add+softmax(" in text
    assert "memory: 512 bytes hold 2 intermediates of 136" in text
    assert ("Fused_" in text) == (gpu.device != "cpu") and commands(gpu) == 0


async def test_with_no_examples_it_shows_each_layout_so_far(step):
    with pytest.raises(ba.InvalidRequestError, match="has not been traced"):
        step.explain()
    assert "\n\n".join([step.explain(X, 1), step.explain(X[:2], 1)]) == step.explain()
    assert step.explain(format="dot").count("subgraph") == 2
    with pytest.raises(ba.InvalidRequestError, match="'text' or 'dot'"):
        step.explain(format="svg")


async def test_dot_has_an_edge_for_each_value(step):
    assert edges(step.explain(X, 2.0, format="dot")) == {
        ("float32[4, 8]", "linear+bias+relu"),
        ("linear+bias+relu", "mul+add+softmax"),
        ("parameter", "mul+add+softmax"),
    }


async def test_edges_cross_stages(gpu):
    def double(x):
        return x * 2

    function = gpu.function(double, out=lambda x: x)
    step = gpu.pipeline(lambda x: function(y := ops.exp(x)) - y)
    expected = {("float32[4, 8]", "exp"), ("exp", "double"), ("double", "sub"), ("exp", "sub")}
    assert edges(step.explain(X, format="dot")) == expected
    assert re.search(r"as (%\d+)\n  on its own lane:\n.* = double\(\1\)", step.explain())


async def test_a_name_stays_text_in_dot(gpu):
    def outside_quotes(name):
        def function(x):
            return -x

        function.__name__ = name
        return re.sub(QUOTED, "", gpu.pipeline(function).explain(X, format="dot"))

    assert outside_quotes('a"; b -> c; x="\n\\') == outside_quotes("plain")
