"""Tells a client how many of its first requests have settled, which gives it back their credits."""

import asyncio
from collections import deque

from baracuda_actor._lane import Handle, Ticket
from baracuda_actor.remote.channel import Channel
from baracuda_actor.waits import Waits
from baracuda_protocol.wire.frames import ProtocolError

_REPORT_DELAY = 0.005
"""An answer usually takes the news along before this, with no task to wake."""
_FEW_CREDITS = 1024
"""A client would use up so many during that delay."""


class Ledger:
    def __init__(self, channel: Channel, waits: Waits, credits: int) -> None:
        self._channel, self._waits, self._credits = channel, waits, credits
        self._tickets = deque[Ticket | None]()
        self._done = 0
        self._reporter: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._tickets)

    def check_credit(self) -> None:
        if len(self._tickets) >= self._credits:
            raise ProtocolError(f"a client may have {self._credits:,} unfinished requests")

    def add(self, written: Handle | None) -> None:
        """Counts the request that has just written this storage."""
        pending = () if written is None else written.pending()
        self._tickets.append(pending[0] if pending else None)
        if self._reporter is None:
            self._reporter = asyncio.create_task(self._keep_reporting())

    def count_done(self) -> int:
        """Whoever asks must tell the client."""
        tickets = self._tickets
        while tickets and (tickets[0] is None or tickets[0].settled):
            tickets.popleft()
            self._done += 1
        return self._done

    def report(self) -> None:
        before = self._done
        if self.count_done() > before:
            self._channel.send({"kind": "progress", "done": self._done})

    async def _keep_reporting(self) -> None:
        while self._tickets:
            await asyncio.sleep(_REPORT_DELAY if self._credits > _FEW_CREDITS else 0)
            self.report()
            if self._tickets:
                await self._waits.settled(self._tickets[0])
                self.report()
        self._reporter = None

    def withdraw(self, request: int) -> None:
        if request >= self._done + len(self._tickets):
            raise ProtocolError(f"this client has not made request {request}")
        if request >= self._done and (ticket := self._tickets[request - self._done]) is not None:
            self._waits.give_up(ticket)

    def unsettled(self) -> list[Ticket | None]:
        return list(self._tickets)

    def close(self) -> None:
        self._tickets.clear()
