"""Which lanes a service has, and which of them a request may go to."""

from typing import NamedTuple

from baracuda_actor.settings import Settings
from baracuda_protocol import Request

ACTORS = ("blas", "solver", "fft", "elementwise", "attention")
_LIBRARY_FAMILIES = ("blas", "solver", "fft")


class Route(NamedTuple):
    """Two ranges of lanes, each given by its first lane and its end.

    A request goes to a lane of the first whose newest work made one of its inputs, or else to the
    lane of the second that has the least to do.
    """

    follow_first: int
    follow_end: int
    home_first: int
    home_end: int

    @classmethod
    def to(cls, home: range, follow: range | None = None) -> "Route":
        follow = home if follow is None else follow
        return cls(follow.start, follow.stop, home.start, home.stop)

    def lanes(self) -> list[int]:
        homes = range(self.home_first, self.home_end)
        return sorted({*range(self.follow_first, self.follow_end), *homes})


class Topology:
    def __init__(self, settings: Settings) -> None:
        self.owners: dict[str, range] = {}
        """The lanes of each actor, and of each other kind of work."""
        self.names: list[str] = []
        self.priorities: list[int] = []
        for name in (*ACTORS, "pipelines"):
            self._add(name, getattr(settings, name).streams, getattr(settings, name).priority)
        self.actor_lanes = range(len(self.names))
        self.functions = self._add("functions", settings.function_lanes)
        (self.small_copies,) = self._add("small-copies")
        (self.upload,) = self._add("upload")
        (self.download,) = self._add("download")
        (self.imports,) = self._add("imports")
        self.lanes = range(len(self.names))

    def _add(self, name: str, count: int = 1, priority: int = 0) -> range:
        self.owners[name] = range(len(self.names), len(self.names) + count)
        self.names += [name] if count == 1 else [f"{name}-{i}" for i in range(count)]
        self.priorities += [priority] * count
        return self.owners[name]

    def route_of(self, request: Request) -> Route:
        home = self.owners[request.family if request.family in ACTORS else "elementwise"]
        stays = request.family in _LIBRARY_FAMILIES and request.needs_handle
        return Route.to(home, follow=None if stays else self.actor_lanes)
