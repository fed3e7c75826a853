"""Which worker has each deployment and each shared tensor, and what a new worker must be given."""

import contextlib
import time
from typing import NamedTuple

import anyio

from baracuda_actor.pool.member import Member
from baracuda_actor.registry import check_room, unknown
from baracuda_actor.remote.channel import File
from baracuda_actor.worker import orders
from baracuda_protocol.errors import WorkerLostError
from baracuda_protocol.wire.messages import Batching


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
                member.channel.send(orders.Switch(name=name, version=None))
        for name in started.tensors:
            if not _adopt(self.tensors, name, member):
                member.channel.send(orders.Unshare(name=name))
        for name, entry in list(self.deployments.items()):
            if entry.version is not None:
                await _stage(member, name, entry.version)
                member.channel.send(orders.Switch(name=name, version=entry.version.number))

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
            for member in members:
                number = version.number if member in loaded else None
                member.channel.send(orders.Switch(name=name, version=number))
        finally:
            for member in members:
                member.channel.send(orders.Discard())
                member.channel.flush()

    def publish(self, name: str, member: Member | None) -> None:
        check_room(name, self.tensors)
        if (old := self.tensors.pop(name, None)) and old.home and old.home is not member:
            old.home.channel.send(orders.Unshare(name=name))
        if member is not None:
            self.tensors[name] = _Entry(None, member)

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


async def _stage(member: Member, name: str, version: _Version) -> bool:
    number, file, batching = version
    parcel = await member.questions.ask(
        orders.Stage, file=file, name=name, version=number, batching=batching
    )
    return bool(parcel.message.value)
