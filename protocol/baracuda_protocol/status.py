"""The last op of a graph that checks its data. Users never send it."""

from collections.abc import Sequence

from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request


class Report(Request):
    """Tells the host of the first of the graph's status words that is set, and of its index."""

    in_place = True
    """It changes nothing, but must follow every op that was given one of the words."""

    def __init__(self, words: Operand) -> None:
        self.words = words

    def infer(self) -> Sequence[Layout]:
        return [self.words.layout]
