"""Describes what a pipeline's graphs have become, as text or for Graphviz."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from baracuda_actor.pipelines.graph import Node
from baracuda_actor.pipelines.lowering import plan_of
from baracuda_actor.pipelines.replay import Replay
from baracuda_actor.pipelines.schedule import Schedule
from baracuda_protocol import Linear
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


def _stages(compiled: "Compiled") -> list[Schedule | Node]:
    stages = [compiled.post] if isinstance(compiled.post, Replay) else compiled.post.stages
    return [one.run.schedule if isinstance(one, Replay) else one for one in stages]


def _type(operand: Operand) -> str:
    if isinstance(operand, Number):
        return type(operand.dtype.type().item()).__name__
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
        return list(filter(None, ["linear", request.bias and "bias", request.activation]))
    return [request.op_name()]


def _kernels(node: Node) -> list[str]:
    calls = plan_of(node).calls
    return [c.kernel.name if isinstance(c, Launch | SourceLaunch) else type(c).__name__ for c in calls]


def _statement(node: Node) -> str:
    sources = ", ".join(dict.fromkeys(f"%{one.handle}" for one in node.request.tensors()))
    made = ", ".join(f"%{one.handle}: {_type(one)}" for one in node.results)
    return f"{made or 'in place:'}{' =' if made else ''} {'+'.join(_ops(node))}({sources})"


def _text(name: str, compiled: "Compiled", on_gpu: bool) -> Iterator[str]:
    graph, stages = compiled.trace.graph, _stages(compiled)
    steps = sum(len(one.tasks) if isinstance(one, Schedule) else 1 for one in stages)
    yield _title(name, compiled)
    yield f"  {len(graph.nodes)} ops traced, {steps} steps run, {len(graph.weights)} weights bound"
    for stage in stages:
        if isinstance(stage, Schedule):
            yield from _schedule_text(stage, on_gpu)
        else:
            yield f"  on its own lane:\n    {_statement(stage)}"


def _schedule_text(schedule: Schedule, on_gpu: bool) -> Iterator[str]:
    for tasks, is_captured in schedule.segments:
        yield "  one CUDA graph:" if is_captured and on_gpu else "  one by one:"
        for node, branch, _ in (schedule.tasks[index] for index in tasks):
            places = [schedule.offsets[x.handle] for x in node.results if x.handle in schedule.offsets]
            notes = [f"at byte {place:,}" for place in places]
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
    nodes = [
        pair
        for stage in _stages(compiled)
        for pair in (
            [(node, on_gpu) for node in stage.graph.nodes]
            if isinstance(stage, Schedule)
            else [(stage, False)]
        )
    ]
    for index, (node, has_kernels) in enumerate(nodes):
        lines = ["+".join(_ops(node)), *map(_type, node.results)]
        label = "\n".join(lines + (_kernels(node) if has_kernels else []))
        yield f"{prefix}_{index} [label={_quoted(label)}];"
        sources = dict.fromkeys(writers[x.handle] for x in node.reads() if x.handle in writers)
        yield from (f"{source} -> {prefix}_{index};" for source in sources)
        writers |= {x.handle: f"{prefix}_{index}" for x in (*node.results, node.target()) if x}
    yield "}"


def _quoted(text: str) -> str:
    """JSON's escapes for quotes, backslashes and newlines are DOT's too."""
    return json.dumps(text, ensure_ascii=False)
