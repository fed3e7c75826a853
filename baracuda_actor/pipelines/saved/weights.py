"""Moves the storages that graphs are bound to between the device and the host, as plain bytes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from baracuda_actor._lane import Handle
from baracuda_actor.host import Host
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Clone, dtypes
from baracuda_protocol.layout import ALIGNMENT, Layout
from baracuda_protocol.operand import Operand


class Span(NamedTuple):
    """The bytes of one storage that graphs reach."""

    name: str
    handle: Handle
    start: int
    end: int

    @property
    def origin(self) -> int:
        """Where its saved form begins, so that every element keeps its alignment."""
        return self.start - self.start % ALIGNMENT


def spans_of(graphs: Sequence[Graph]) -> dict[int, Span]:
    """By `Handle.storage`, which is what graphs that share a weight agree on."""
    handles = {one.storage: one for graph in graphs for one in graph.weights.values()}
    reached = defaultdict[int, list[range]](list)
    for graph in graphs:
        for operand in _operands(graph):
            if operand.handle in graph.weights and operand.layout.size:
                reached[graph.weights[operand.handle].storage].append(_bits_to_save(operand.layout))
    return {
        storage: Span(f"weight{index}", handle, *_covering_bytes(reached[storage]))
        for index, (storage, handle) in enumerate(handles.items())
    }


def _operands(graph: Graph) -> Iterator[Operand]:
    for node in graph.nodes:
        yield from node.reads()
    yield from graph.outputs


def _bits_to_save(layout: Layout) -> range:
    """Saved offsets count elements from an aligned address, so a packed row must begin there."""
    bits = layout.bits_reached()
    if not dtypes.packing_of(layout.dtype):
        return bits
    _, start = layout._replace(offset=layout.reach()[0]).rebased()
    return range(8 * start, bits.stop)


def _covering_bytes(bits: Sequence[range]) -> tuple[int, int]:
    start = min((one.start for one in bits), default=0)
    end = max((one.stop for one in bits), default=0)
    return start // 8, -(-end // 8)


def snapshot(owner: Host, graphs: Sequence[Graph], spans: Mapping[int, Span]) -> dict[int, Tensor]:
    """Each span as a tensor. State is cloned with no wait between, so no call can come between."""
    state = {g.weights[key].storage for g in graphs for key in g.state() if key in g.weights}
    views = {storage: _bytes_of(owner, span) for storage, span in spans.items()}
    return {key: owner.submit(Clone(x)) if key in state else x for key, x in views.items()}


def _bytes_of(owner: Host, span: Span) -> Tensor:
    layout = Layout((span.end - span.start,), (1,), dtypes.named("uint8"), span.start)
    return view_of(Operand(layout, span.handle, owner), layout)


async def download(span: Span, tensor: Tensor) -> Array:
    """With zeros to fill whole alignments, since 4-bit values are written in whole words."""
    array = np.zeros(-(-span.end // ALIGNMENT) * ALIGNMENT - span.origin, np.uint8)
    await tensor.numpy(out=array[span.start - span.origin : span.end - span.origin])
    return array


async def upload(owner: Host, arrays: dict[str, Array]) -> dict[str, Handle]:
    """Empties `arrays` as it goes."""
    handles = {}
    try:
        for name in list(arrays):
            handles[name] = (await (await owner.transfers.upload(arrays.pop(name), None))).handle
    except BaseException:
        handles.clear()  # The traceback would keep them on the device.
        raise
    return handles
