"""One measured figure, beside its peer and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ours: float
    peer: float | None = None
    target: float | None = None
    """The least ratio to the peer or, where there is no peer, the bound on our own figure."""
    higher_is_better: bool = False
    share: tuple[float, float | None] | None = None
    """Of the bandwidth of a copy: what it reached, and the least that it should."""

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer."""
        if self.peer is None:
            return None
        return self.ours / self.peer if self.higher_is_better else self.peer / self.ours

    @property
    def met(self) -> bool:
        if self.share and self.share[0] < (self.share[1] or 0):
            return False
        if self.target is None:
            return True
        if self.ratio is not None:
            return self.ratio >= self.target
        return self.ours >= self.target if self.higher_is_better else self.ours <= self.target
