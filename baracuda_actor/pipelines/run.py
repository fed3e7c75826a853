"""A graph as one command: what a backend is given, and what the command is called in errors."""

from collections.abc import Callable
from functools import cached_property

from baracuda_actor._lane import Handle
from baracuda_actor.pipelines.graph import Graph
from baracuda_actor.pipelines.passes import optimise
from baracuda_actor.pipelines.schedule import Schedule, schedule
from baracuda_actor.pipelines.weights import WeightGroup
from baracuda_protocol import Request, dtypes
from baracuda_protocol.errors import BaracudaError, InvalidRequestError
from baracuda_protocol.limits import MAX_OPERANDS
from baracuda_protocol.operand import Number


class Run(Request):
    """Its operands are what it writes, its other arguments, and its results, in that order.

    It is captured and replayed if it is a pipeline's, for which `allocate` gives lasting memory.
    """

    def __init__(self, name: str, graph: Graph, *, is_replayed: bool = False) -> None:
        self.name = name
        self.graph = graph
        self.is_replayed = is_replayed
        self.allocate: Callable[[int], Handle] | None = None
        self.weight_group: WeightGroup | None = None
        """Kept here, since it must last for as long as any command does."""
        self.state = graph.state()
        self.numbers = [one for one in graph.arguments if isinstance(one, Number)]
        tensors = [one.handle for one in graph.arguments if not isinstance(one, Number)]
        self.inputs = list(dict.fromkeys([*self.state, *tensors]))
        if len(self.inputs) + len(self.numbers) + len(graph.outputs) > MAX_OPERANDS:
            raise InvalidRequestError(
                f"{name} has over {MAX_OPERANDS} arguments, results and written tensors; "
                "close over the weights, which have no limit"
            )

    def op_name(self) -> str:  # type: ignore[override]
        return self.name

    def operands(self) -> list[int]:
        return [*self.inputs, *(output.handle for output in self.schedule.graph.outputs)]

    def formats(self) -> bytes:
        return b"".join(b"q" if dtypes.is_exact(one.dtype) else b"d" for one in self.numbers)

    def checks_data(self) -> bool:
        return any(node.request.checks_data() for node in self.graph.nodes)

    @cached_property
    def schedule(self) -> Schedule:
        """This takes time, so the lane is the one to ask."""
        return schedule(optimise(self.graph), captures=self.is_replayed)

    def error_of(self, check: int, status: int) -> BaracudaError:
        """What the status word of one of the ops that check their data means.

        A lone op does not set `check`, which may then be left from an earlier command.
        """
        checks = [node for node in self.schedule.graph.nodes if node.request.checks_data()]
        return checks[check if len(checks) > 1 else 0].request.data_error(status)
