"""Which worker has each deployment and each shared tensor, and what a new worker must be given."""

import contextlib
import time
from typing import Any, NamedTuple

import anyio

from baracuda_actor.pool.member import Member
from baracuda_actor.registry import check_room, unknown
from baracuda_actor.remote.channel import File
from baracuda_actor.worker import orders
from baracuda_protocol.errors import WorkerLostError
from baracuda_protocol.wire.messages import Batching, Question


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


class Names:
    def __init__(self) -> None:
        self.deployments: dict[str, _Entry] = {}
        self.tensors: dict[str, _Entry] = {}
        self.changing = anyio.Lock()
        """Held while deploying, and while a new worker catches up."""

    async def catch_up(self, member: Member, started: orders.Started) -> None:
        for name, has_state in started.deployments.items():
            if not _adopt(self.deployments, name, member if has_state else None):
                await member.questions.ask(orders.Switch, name=name, version=None)
        for name in started.tensors:
            if not _adopt(self.tensors, name, member):
                await member.questions.ask(orders.Unshare, name=name)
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
        """It waits for the old one to go, or that order could undo the client's next `share`."""
        old = self.tensors.get(name)
        if member is None:
            self.tensors.pop(name, None)
        else:
            check_room(name, self.tensors)
            self.tensors[name] = _Entry(None, member)
        if old and old.home and old.home is not member:
            await _tell([old.home], orders.Unshare, name=name)

    def home_of(self, name: str, what: str) -> Member | None:
        """The only worker that has it, or None if all do."""
        entries, noun = (
            (self.tensors, "shared tensor") if what == "tensor" else (self.deployments, what)
        )
        if name not in entries:
            raise unknown(noun, name, [*entries])
        if (home := entries[name].home) is not None and home.lost.is_set:
            raise WorkerLostError(
                f"the {noun} {name!r} was lost, with its values, when worker {home.worker} was; "
                f"{'share' if what == 'tensor' else 'deploy'} it again"
            )
        return home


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
