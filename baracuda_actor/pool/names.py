"""Which worker has each deployment and each shared tensor, and what a new worker must be given."""

import contextlib
import itertools
import time
from typing import Any, NamedTuple

import anyio

from baracuda_actor.pool.member import Member
from baracuda_actor.registry import check_room, unknown
from baracuda_actor.remote.channel import File, Parcel
from baracuda_actor.worker import orders
from baracuda_protocol.errors import WorkerLostError
from baracuda_protocol.wire.messages import Batching, Question

_NOUNS = {"tensor": "shared tensor", "deployment": "deployment"}


class _Version(NamedTuple):
    number: int
    file: File
    batching: Batching | None


class _Entry(NamedTuple):
    version: _Version | None
    """None if it is from `setup`, or is not to be given to another worker."""
    home: Member | None
    """Its only worker, if it has state."""
    is_from_setup: bool = False
    claim: int = 0
    """Tells a shared tensor from a later one of the same name and worker."""


class Names:
    def __init__(self) -> None:
        self.deployments: dict[str, _Entry] = {}
        self.tensors: dict[str, _Entry] = {}
        self.changing = anyio.Lock()
        """Held while deploying, and while a new worker catches up."""
        self._claims = itertools.count(1)

    async def catch_up(self, member: Member, started: orders.Started) -> None:
        for name, has_state in started.deployments.items():
            if not _adopt(self.deployments, name, member if has_state else None):
                await member.questions.ask(orders.Switch, name=name, version=None)
        for name in started.tensors:
            if not _adopt(self.tensors, name, member):
                member.channel.send(orders.Unshare(name=name, claim=0))
        for name, entry in list(self.deployments.items()):
            if entry.version is not None:
                await _stage(member, name, entry.version)
                await member.questions.ask(orders.Switch, name=name, version=entry.version.number)

    async def deploy(
        self, members: list[Member], name: str, file: File, batching: Batching | None
    ) -> None:
        """No worker switches until all have loaded it. The first gets it alone if it has state."""
        check_room(name, self.deployments)
        version = _Version(time.time_ns(), file, batching)
        loaded: list[Member] = []
        has_state = False
        try:
            for member in members:
                with contextlib.suppress(WorkerLostError):  # Its successor will catch up.
                    has_state = await _stage(member, name, version)
                    loaded.append(member)
                if has_state:
                    break
            if not loaded:
                raise WorkerLostError(f"every worker was lost while it loaded {name!r}")
            self.deployments[name] = _Entry(None, loaded[0]) if has_state else _Entry(version, None)
            try:  # No worker may serve the old one once another serves the new.
                others = [member for member in members if member not in loaded]
                await _tell(others, orders.Switch, name=name, version=None)
            finally:
                await _tell(loaded, orders.Switch, name=name, version=version.number)
        finally:
            for member in members:
                member.channel.send(orders.Discard())

    async def publish(self, name: str, member: Member | None) -> None:
        """If the worker no longer has it, another client's `share` has won the name."""
        if member is None:
            _unshare(name, self.tensors.pop(name, None))
            return
        check_room(name, self.tensors)
        entry = _Entry(None, member, claim=next(self._claims))

        def take(parcel: Parcel) -> None:  # It runs in the order of the worker's answers.
            if parcel.message.value:
                _unshare(name, self.tensors.get(name))
                self.tensors[name] = entry

        await member.questions.ask(orders.Claim, take=take, name=name, claim=entry.claim)

    def home_of(self, name: str, what: str) -> tuple[Member | None, bool]:
        """The only worker that has it, or None if all do; and whether `setup` makes it."""
        entries = self.tensors if what == "tensor" else self.deployments
        if name not in entries:
            raise unknown(_NOUNS[what], name, [*entries])
        return entries[name].home, entries[name].is_from_setup


def lost_with(home: Member, name: str, what: str) -> WorkerLostError:
    return WorkerLostError(
        f"the {_NOUNS[what]} {name!r} was lost, with its values, when worker {home.worker} was; "
        f"{'share' if what == 'tensor' else 'deploy'} it again"
    )


def _unshare(name: str, entry: _Entry | None) -> None:
    if entry is not None and entry.home is not None:
        entry.home.channel.send(orders.Unshare(name=name, claim=entry.claim))


def _adopt(entries: dict[str, _Entry], name: str, home: Member | None) -> bool:
    """Whether a worker's `setup` gets to provide the name.

    What has state is one worker's alone, until that is lost and its successor makes it anew.
    """
    if (entry := entries.get(name)) is not None:
        is_heir = home and entry.home and entry.home.worker == home.worker
        if not entry.is_from_setup or (entry.home and not is_heir):
            return False
    entries[name] = _Entry(None, home, is_from_setup=True)
    return True


async def _tell(members: list[Member], order: type[Question], **fields: Any) -> None:
    """All get the order, even if this is cancelled. It waits until each obeys, or is lost."""
    asked = [(x, x.questions.put(order, **fields)) for x in members if not x.lost.is_set]
    for member, pending in asked:
        with contextlib.suppress(WorkerLostError):
            await member.questions.answer_to(pending)


async def _stage(member: Member, name: str, version: _Version) -> bool:
    number, file, batching = version
    parcel = await member.questions.ask(
        orders.Stage, file=file, name=name, version=number, batching=batching
    )
    return bool(parcel.message.value)
