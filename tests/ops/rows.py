"""What the table is made of: a row for each op, holding its samples."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from baracuda_actor import InvalidRequestError
from tests.ops.inputs import Input


@dataclass(frozen=True)
class Sample:
    """One call. `Input`s become tensors, in a list too, and a dtype goes in `dtype=`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    op: str = ""
    widen: bool = True
    error: type[Exception] | None = None
    cause: str = ""
    torch_refuses: bool = False

    def __str__(self):
        keywords = (f"{name}={value}" for name, value in self.kwargs.items())
        return f"{self.op}({','.join([*map(_spelled, self.args), *keywords])})".replace(" ", "")

    def inputs(self):
        values = (*self.args, *self.kwargs.values())
        items = (item for one in values for item in (one if isinstance(one, list) else [one]))
        return [item for item in items if isinstance(item, Input)]

    def bind(self, tensors):
        """The arguments, with these in place of the inputs."""
        tensors = iter(tensors)

        def bound(value):
            if isinstance(value, list):
                return list(map(bound, value))
            return next(tensors) if isinstance(value, Input) else value

        return bound(list(self.args)), {name: bound(value) for name, value in self.kwargs.items()}

    def unwidened(self):
        """Compared with PyTorch in the sample's own dtypes, since their rounding is the point."""
        return replace(self, widen=False)

    def refused(self, cause, error=InvalidRequestError):
        """PyTorch raises, and so must we, with a message that matches `cause`."""
        return replace(self, error=error, cause=cause, torch_refuses=True)

    def raises(self, cause, error=InvalidRequestError):
        """We raise, whatever PyTorch does."""
        return replace(self, error=error, cause=cause)


def _spelled(value):
    if not isinstance(value, list):
        return str(value)
    rest = [f"{len(value) - 4}_more"] if len(value) > 4 else []
    return f"[{','.join([*map(str, value[:4]), *rest])}]"


def call(*args, **kwargs):
    return Sample(args, kwargs)


class Precision(NamedTuple):
    """The machine epsilons of a result's dtype, and of the dtype that it is computed in."""

    stored: float
    computed: float


def roundings(count):
    """The error of a result that is within `count` epsilons of its own size."""
    return lambda eps, expected, /, *args, **kwargs: count * eps.computed * expected.abs()


@dataclass(frozen=True)
class Op:
    name: str
    reference: Callable
    """The op in PyTorch."""
    dtypes: Sequence[str]
    basic: Callable[[str], Iterable[Sample]]
    """The samples that are run in each of `dtypes`."""
    extra: Iterable[Sample] = ()
    error: Callable | None = None
    """`error(precision, expected, *args, **kwargs)` bounds the absolute error of computing a
    result, from the widened arguments. Rounding the result is allowed on top. None means exact."""
    invariants: Callable | None = None
    """Maps results that are not unique to ones that are."""
    may_alias: bool = False
    """Whether PyTorch may give a view of the input."""
    writes: Sequence[int] = ()
    """The places, among its tensors, of those that it writes and gives."""
    is_awaited: Callable = lambda sample: False
    """Whether the shape of that sample's result depends on the data."""
    has_atomics: bool = False
    """Whether its rounding may vary from run to run."""
    needs_stand_ins: bool = True
    """Whether PyTorch's op lacks some of `dtypes`."""

    def __post_init__(self):
        object.__setattr__(self, "extra", tuple(self.extra))

    def samples(self):
        basics = (sample for dtype in self.dtypes for sample in self.basic(dtype))
        return [replace(sample, op=self.name) for sample in (*basics, *self.extra)]
