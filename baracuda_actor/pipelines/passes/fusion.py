"""Computes elementwise values inside the kernel that reads them, instead of storing them.

The graph is walked backwards. A node joins a kernel if that kernel is its only reader, and reads it
in only one way. Any other elementwise op, reduction or norm starts a kernel.
"""

from collections import defaultdict
from typing import NamedTuple

from baracuda_actor.pipelines.graph import Graph, Node, Uses
from baracuda_actor.pipelines.passes.indexing import through
from baracuda_protocol import Full, Ones, Request, Zeros, dtypes
from baracuda_protocol.custom import Expression
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.fused import Argument, Fused, FusedWrite, Step
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.norm import RowNorm
from baracuda_protocol.operand import Operand
from baracuda_protocol.reduce import Reduction
from baracuda_protocol.shape import Copying

MAX_STEPS = 64
MAX_TENSORS = 16
MAX_NUMBERS = 64
"""These keep a kernel's parameters within 4 KiB, and its compile short."""
MAX_REPEATED_STEPS = 8
"""A value that is broadcast is computed again for each use, which could outweigh storing it."""
MAX_REPEATED_USES = 2**25
"""With more, even one step that is not a cast costs more than a launch that stores its value."""


class Read(NamedTuple):
    storage: int
    layout: Layout


class Formula(NamedTuple):
    """An elementwise node. Its tensors are all broadcast to `shape`."""

    function: str
    arguments: list[tuple[Read | complex, DType]]
    dtype: DType
    shape: Shape

    def reads(self) -> list[Read]:
        return [value for value, _ in self.arguments if isinstance(value, Read)]

    def seen_through(self, view: Layout) -> "Formula | None":
        if view.shape == self.shape and view.is_contiguous:
            return self
        arguments = []
        for value, dtype in self.arguments:
            if isinstance(value, Read):
                if (layout := through(view, value.layout)) is None:
                    return None
                value = Read(value.storage, layout)
            arguments.append((value, dtype))
        return self._replace(arguments=arguments, shape=view.shape)


def _read(operand: Operand, shape: Shape) -> Read:
    """Dimensions of size 1 get no stride, so that equal reads compare equal."""
    layout = operand.layout.broadcast_to(shape)
    strides = tuple(step * (size > 1) for size, step in zip(shape, layout.strides, strict=True))
    return Read(operand.handle, layout._replace(strides=strides))


def _formula_of(node: Node) -> Formula | None:
    request, result = node.request, (node.results or node.targets())[0]
    if any(dtypes.name_of(one.dtype) not in dtypes.ALL for one in (*request.tensors(), result)):
        return None
    if isinstance(request, Pointwise) and not isinstance(request, Expression):
        arguments = [
            (_read(x, result.shape) if isinstance(x, Operand) else x, request.operand_dtype(name))
            for name, x in request.operands().items()
        ]
        return Formula(request.function(), arguments, request.result_dtype(), result.shape)
    if isinstance(request, Copying):
        shape = request.input.shape
        return Formula(
            "Identity", [(_read(request.input, shape), result.dtype)], result.dtype, shape
        )
    if type(request) in (Zeros, Ones, Full):
        value = request.fill_value if isinstance(request, Full) else int(type(request) is Ones)
        return Formula("Identity", [(value, result.dtype)], result.dtype, result.shape)
    return None


def can_take_in(node: Node) -> bool:
    """Whether it can compute what it reads."""
    return isinstance(node.request, Reduction | RowNorm) or _formula_of(node) is not None


class Kernel:
    """A node, and the formulas that it has taken in, latest first."""

    def __init__(self, index: int, node: Node) -> None:
        self.index = index
        self.node = node
        self.formulas: list[tuple[int | None, Formula]] = []
        """Each with the storage that it stands for."""
        self.tensors: set[Read] = set()
        self.has_grown = False
        self._numbers = self._repeated = 0

    def take(self, value: Read | None, formula: Formula, *, is_repeated: bool = False) -> bool:
        tensors = self.tensors - {value} | set(formula.reads())
        numbers = self._numbers + len(formula.arguments) - len(formula.reads())
        repeated = self._repeated + is_repeated
        if len(self.formulas) == MAX_STEPS or repeated > MAX_REPEATED_STEPS:
            return False
        if len(tensors) > MAX_TENSORS or numbers > MAX_NUMBERS:
            return False
        self.tensors, self._numbers, self._repeated = tensors, numbers, repeated
        self.formulas.append((value and value.storage, formula))
        self.has_grown = value is not None
        return True

    def would_overwrite(self, formula: Formula) -> bool:
        """A thread may read its own element of a destination, but no other."""
        written = [_read(target, target.shape) for target in self.node.targets()]
        return any(
            x.storage == own.storage and x != own for own in written for x in formula.reads()
        )

    def fused(self) -> Node:
        if not self.has_grown:
            return self.node
        fields, target = _Fields(), next(iter(self.node.targets()), None)
        if target is not None:
            fields.name(_read(target, target.shape))
        reader = fields.reader(self.node.request)
        made: dict[int | None, int] = {}
        steps: list[Step] = []
        for storage, formula in reversed(self.formulas):
            arguments = tuple(
                Argument(made[x.storage], dtype)
                if isinstance(x, Read) and x.storage in made
                else Argument(fields.name(x), dtype)
                for x, dtype in formula.arguments
            )
            made[storage] = len(steps)
            steps.append(Step(formula.function, arguments, formula.dtype))
        value = Layout.dense(formula.shape, formula.dtype)
        request = (Fused if target is None else FusedWrite)(fields.operands, steps, value, reader)
        results = self.node.results
        if target is None and reader is None:  # A reshape's own result has another shape.
            results = (Operand(value, results[0].handle),)
        return Node(request, results)


class _Fields:
    def __init__(self) -> None:
        self.operands: dict[str, Operand | complex] = {}
        self._slots: dict[Read, int] = {}

    def name(self, value: Read | complex) -> str:
        if not isinstance(value, Read):
            name = f"number{len(self.operands) - len(self._slots)}"
            self.operands[name] = value
            return name
        name = f"tensor{self._slots.setdefault(value, len(self._slots))}"
        self.operands[name] = Operand(value.layout, value.storage)
        return name

    def reader(self, request: Request) -> Request | None:
        if not isinstance(request, Reduction | RowNorm):
            return None
        source, *others = request.tensors()
        value = Operand(Layout.dense(source.shape, source.dtype), None)
        reads = [Read(one.handle, one.layout) for one in others]
        for read in reads:
            self.name(read)
        return request.over([value, *(Operand(x.layout, self._slots[x]) for x in reads)])


def fuse(graph: Graph) -> Graph:
    uses = Uses(graph)
    readers = defaultdict[int, set[tuple[Kernel, Read] | None]](set)
    kernels: list[Kernel] = []
    for index, node in reversed(list(enumerate(graph.nodes))):
        formula = _formula_of(node)
        if formula is None or (kernel := _join(node, index, formula, readers, uses)) is None:
            kernels.append(kernel := _start(node, index, formula, readers))
        if kernel.formulas:
            for read in kernel.formulas[-1][1].reads():
                readers[read.storage].add((kernel, read))
    return graph._replace(nodes=tuple(kernel.fused() for kernel in reversed(kernels)))


_Readers = defaultdict[int, set[tuple[Kernel, Read] | None]]
"""For each storage, the kernels that read it and how. None is one that needs it in memory."""


def _start(node: Node, index: int, formula: Formula | None, readers: _Readers) -> Kernel:
    kernel, stored = Kernel(index, node), node.reads()
    if formula is not None:
        kernel.take(None, formula)
        return kernel
    if isinstance(node.request, Reduction | RowNorm) and stored[0].layout.size:
        source = stored.pop(0)
        whole = [(_read(source, source.shape), source.dtype)]
        kernel.take(None, Formula("Identity", [*whole], source.dtype, source.shape))
    for one in stored:
        readers[one.handle].add(None)
    return kernel


def _join(node: Node, index: int, formula: Formula, readers: _Readers, uses: Uses) -> Kernel | None:
    if not node.results or not uses.is_private(result := node.results[0]):
        return None
    only, *others = readers[result.handle] or [None]
    if only is None or others:
        return None
    kernel, value = only
    seen = formula.seen_through(value.layout)
    if (
        seen is None
        or kernel.would_overwrite(seen)
        or not uses.can_delay(node, index, kernel.index)
    ):
        return None
    is_repeated = value.layout.size > result.layout.size
    if is_repeated and value.layout.size > MAX_REPEATED_USES and formula.function != "Identity":
        return None
    return kernel if kernel.take(value, seen, is_repeated=is_repeated) else None
