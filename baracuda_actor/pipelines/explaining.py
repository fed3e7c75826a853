"""Describes what a pipeline's graphs have become, as text or for Graphviz."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from baracuda_actor.pipelines.graph import Node
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.run import Run
from baracuda_actor.pipelines.schedule import Schedule
from baracuda_protocol import GgufLinear, Linear
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fused import Fused
from baracuda_protocol.layout import storage_size
from baracuda_protocol.operand import Number, Operand
from kernels_cuda.calls import Launch, SourceLaunch

if TYPE_CHECKING:
    from baracuda_actor.pipelines.pipeline import Compiled


def explain(name: str, graphs: Sequence["Compiled"], device: str, format: str) -> str:
    if format not in ("text", "dot"):
        raise InvalidRequestError(f"format must be 'text' or 'dot', not {format!r}")
    if not graphs:
        raise InvalidRequestError(f"{name} has not been traced; call it first, or pass examples")
    on_gpu = device != "cpu"
    if format == "text":
        return "\n\n".join("\n".join(_text(name, one, on_gpu)) for one in graphs)
    lines = (line for i, one in enumerate(graphs) for line in _dot(f"g{i}", name, one, on_gpu))
    return "\n".join(["digraph {", "node [shape=box];", *lines, "}"])


def _handed_on(run: Run) -> Iterator[tuple[int, int]]:
    """Each result's storage, as the run's own nodes number it and as later stages do."""
    for own, later in zip(run.schedule.graph.outputs, run.graph.outputs, strict=True):
        yield own.handle, later.handle


def _type(operand: Operand) -> str:
    if isinstance(operand, Number):
        return operand.python_type.__name__
    return f"{operand.dtype}[{', '.join(map(str, operand.shape))}]"


def _title(name: str, compiled: "Compiled") -> str:
    graph = compiled.trace.graph
    arguments = ", ".join(f"%{one.handle}: {_type(one)}" for one in graph.arguments)
    results = ", ".join(_type(Operand(layout, None)) for layout in graph.result_layouts())
    return f"{name}({arguments}) -> {results or 'None'}"


def _ops(node: Node) -> list[str]:
    """The names of the ops that went into a node."""
    request = node.request
    if isinstance(request, Fused):
        steps = [step.function for step in request.steps if step.function != "Identity"]
        names = [re.sub(r"(?<=.)(?=[A-Z])", "_", step).lower() for step in steps]
        return [*names, request.reader.op_name()] if request.reader else names or ["copy"]
    if isinstance(request, Linear):
        bias = None if request.bias is None else "bias"
        return list(filter(None, ["linear", bias, request.activation]))
    if isinstance(request, GgufLinear) and request.bias is not None:
        return ["gguf_linear", "bias"]
    return [request.op_name()]


def _kernels(node: Node) -> list[str]:
    return [
        call.kernel.name if isinstance(call, Launch | SourceLaunch) else type(call).__name__
        for call in plan_of(node).calls
    ]


def _statement(node: Node) -> str:
    sources = ", ".join(dict.fromkeys(f"%{one.handle}" for one in node.request.tensors()))
    made = ", ".join(f"%{one.handle}: {_type(one)}" for one in node.results)
    return f"{made or 'in place:'}{' =' if made else ''} {'+'.join(_ops(node))}({sources})"


def _text(name: str, compiled: "Compiled", on_gpu: bool) -> Iterator[str]:
    graph, stages = compiled.trace.graph, compiled.post.parts()
    steps = sum(len(one.schedule.tasks) if isinstance(one, Run) else 1 for one in stages)
    yield _title(name, compiled)
    yield f"  {len(graph.nodes)} ops traced, {steps} steps run, {len(graph.weights)} weights bound"
    for stage in stages:
        if isinstance(stage, Node):
            yield f"  on its own lane:\n    {_statement(stage)}"
            continue
        yield from _schedule_text(stage.schedule, on_gpu)
        if stage is not stages[-1]:
            yield "  hands on " + ", ".join(f"%{a} as %{b}" for a, b in _handed_on(stage))


def _schedule_text(schedule: Schedule, on_gpu: bool) -> Iterator[str]:
    for tasks, is_captured in schedule.segments:
        yield "  one CUDA graph:" if is_captured and on_gpu else "  one by one:"
        for node, branch, _ in (schedule.tasks[index] for index in tasks):
            places = [schedule.offsets.get(one.handle) for one in node.results]
            notes = [f"at byte {place:,}" for place in places if place is not None]
            if on_gpu:
                notes += [f"branch {branch}"] * is_captured + _kernels(node)
            yield f"    {_statement(node)}" + f"  # {', '.join(notes)}" * bool(notes)
    made = [x for task in schedule.tasks for x in task.node.results if x.handle in schedule.offsets]
    total = sum(storage_size(one.layout) for one in made)
    yield f"  memory: {schedule.arena_size:,} bytes hold {len(made)} intermediates of {total:,}"


def _dot(prefix: str, name: str, compiled: "Compiled", on_gpu: bool) -> Iterator[str]:
    yield f"subgraph cluster_{prefix} {{ label={_quoted(_title(name, compiled))};"
    writers = {one.handle: f"{prefix}_in{one.handle}" for one in compiled.trace.graph.arguments}
    for one in compiled.trace.graph.arguments:
        yield f"{writers[one.handle]} [shape=ellipse, label={_quoted(_type(one))}];"
    names = (f"{prefix}_{index}" for index in itertools.count())
    for stage in compiled.post.parts():
        if isinstance(stage, Node):
            yield from _box(next(names), stage, [], writers)
            continue
        own = dict(writers)  # The passes may give two stages' storages the same number.
        for node in stage.schedule.graph.nodes:
            yield from _box(next(names), node, _kernels(node) if on_gpu else [], own)
        handed = [*_handed_on(stage), *((storage, storage) for storage in stage.state)]
        writers |= {later: own[storage] for storage, later in handed if storage in own}
    yield "}"


def _box(name: str, node: Node, kernels: list[str], writers: dict[int, str]) -> Iterator[str]:
    """A node with the edges into it. It becomes the writer of what it makes or changes."""
    label = "\n".join(["+".join(_ops(node)), *map(_type, node.results), *kernels])
    yield f"{name} [label={_quoted(label)}];"
    sources = dict.fromkeys(writers[x.handle] for x in node.reads() if x.handle in writers)
    yield from (f"{source} -> {name};" for source in sources)
    writers |= {x.handle: name for x in (*node.results, *node.targets())}


def _quoted(text: str) -> str:
    """JSON's escapes for quotes, backslashes and newlines are DOT's too."""
    return json.dumps(text, ensure_ascii=False)
