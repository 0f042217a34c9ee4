"""Work that one server at a time may do: running a session's sandbox, or building a version."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert

from innkeep.cluster.membership import BEAT_SECONDS, SILENCE_SECONDS, Member, Membership
from innkeep.db import Connection
from innkeep.db.database import run_on
from innkeep.db.postgres import Postgres
from innkeep.db.rows import as_record
from innkeep.db.store import T
from innkeep.db.tables.cluster import leases, servers
from innkeep.errors import Conflict, Refusal, Unavailable
from innkeep.tasks import Tasks


class HeldElsewhere(Unavailable):
    code = "held_elsewhere"

    def __init__(self, holder: Member) -> None:
        super().__init__("Another server is working on this. Try again shortly.")
        self.holder = holder


@dataclass(eq=False)
class Lease:
    name: str
    epoch: int = 0
    """Higher than that of any earlier holder."""
    unsettled: bool = False
    """Work was cut short, here or by an earlier holder. If it still is on release, the lease is left to an heir."""
    lost: bool = False
    users: int = 0
    prolonged: set[asyncio.Future[None]] = field(default_factory=set)
    """Each is one of the users."""
    settling: asyncio.Lock = field(default_factory=asyncio.Lock)
    refusal: Refusal | None = None
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    unused: asyncio.Event = field(default_factory=asyncio.Event)
    gone: asyncio.Event = field(default_factory=asyncio.Event)


class Leases:
    """A lease is held for as long as anything in this server uses it. Further users cost no query."""

    def __init__(self, store: Postgres, membership: Membership) -> None:
        self._store, self._membership = store, membership
        self._threads = ThreadPoolExecutor(3, "leases")
        self._keepers = Tasks()
        self._held: dict[str, Lease] = {}
        self._prolonging = True
        membership.on_expulsion.append(self._lose_all)

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[Lease]:
        """Raises HeldElsewhere if another server has it."""
        lease = await self.acquire(name)
        try:
            yield lease
        finally:
            self.release(lease)

    async def acquire(self, name: str) -> Lease:
        await self._membership.confirm()
        while (lease := self._held.get(name)) and (lease.lost or lease.unused.is_set()):
            try:
                await asyncio.wait_for(lease.gone.wait(), SILENCE_SECONDS)
            except TimeoutError:
                raise Unavailable("This is being handed to another server. Try again shortly.") from None
        if lease is None:
            lease = self._held[name] = Lease(name)
            self._keepers.spawn(self._keep(lease))
        lease.users += 1
        try:
            await lease.decided.wait()
            if lease.refusal:
                raise lease.refusal
        except BaseException:
            self.release(lease)
            raise
        return lease

    def release(self, lease: Lease) -> None:
        lease.users -= 1
        if not lease.users:
            lease.unused.set()

    def prolong(self, name: str, until: asyncio.Future[None]) -> None:
        """Keep a lease that is in use, for the sake of something that an heir could do without."""
        lease = self._held.get(name)
        if lease and self._prolonging and not lease.lost and until not in lease.prolonged:
            lease.users += 1
            lease.prolonged.add(until)
            until.add_done_callback(lambda _: self._cut_short(lease, {until}))

    def stop_prolonging(self) -> None:
        self._prolonging = False
        for lease in self._held.values():
            self._cut_short(lease, lease.prolonged)

    async def other_holder(self, name: str) -> Member | None:
        if (lease := self._held.get(name)) and lease.epoch and not lease.lost:
            return None
        query = select(servers).join(leases).where(leases.c.name == name, servers.c.id != self._membership.me.id)
        row = await self._run(lambda db: db.execute(query).first())
        return as_record(Member, row) if row else None

    async def still_holds(self, lease: Lease) -> bool:
        query = select(leases.c.server_id).filter_by(name=lease.name, seq=lease.epoch)
        return await self._run(lambda db: db.scalar(query)) is not None

    async def orphans(self) -> list[str]:
        query = select(leases.c.name).where(leases.c.server_id.is_(None))
        return await self._run(lambda db: list(db.scalars(query)))

    async def close(self) -> None:
        with suppress(TimeoutError):
            released = asyncio.gather(*(lease.gone.wait() for lease in self._held.values()))
            await asyncio.wait_for(released, SILENCE_SECONDS)
        await self._keepers.close()

    async def _keep(self, lease: Lease) -> None:
        """A task of its own, so that no cancelled request leaves a lease behind."""
        me = self._membership.me.id
        try:
            try:
                lease.epoch, lease.unsettled = await self._run(lambda db: _claim(db, lease.name, me))
            except HeldElsewhere as refusal:
                lease.refusal = refusal
                return None
            except Refusal as refusal:
                # The claim may have been stored all the same. A Conflict means that this server was just expelled.
                lease.refusal = Unavailable("Try again shortly.") if isinstance(refusal, Conflict) else refusal
                lease.unsettled = True
            lease.decided.set()
            await lease.unused.wait()
            while True:
                with suppress(Refusal):
                    return await self._run(lambda db: _release(db, lease, me))
                await asyncio.sleep(BEAT_SECONDS)
        finally:
            if not lease.decided.is_set():
                lease.refusal = lease.refusal or Unavailable("The server is shutting down. Try again shortly.")
                lease.decided.set()
            del self._held[lease.name]
            lease.gone.set()

    def _lose_all(self) -> None:
        for lease in self._held.values():
            lease.lost = True
            self._cut_short(lease, lease.prolonged)

    def _cut_short(self, lease: Lease, prolongations: set[asyncio.Future[None]]) -> None:
        for until in lease.prolonged & prolongations:
            lease.prolonged.remove(until)
            self.release(lease)

    async def _run(self, work: Callable[[Connection], T]) -> T:
        return await run_on(self._threads, lambda: self._store.write_unordered(work))


def _claim(db: Connection, name: str, server_id: str) -> tuple[int, bool]:
    """The epoch, and whether the lease was inherited."""
    while True:
        inherited = db.execute(leases.delete().filter_by(name=name, server_id=None)).rowcount > 0
        claim = insert(leases).values(name=name, server_id=server_id).on_conflict_do_nothing()
        if epoch := db.scalar(claim.returning(leases.c.seq)):
            return epoch, inherited
        if holder := db.execute(select(servers, leases.c.seq).join(leases).where(leases.c.name == name)).first():
            if holder.id == server_id:
                return holder.seq, True
            raise HeldElsewhere(as_record(Member, holder))


def _release(db: Connection, lease: Lease, server_id: str) -> None:
    change = leases.update().values(server_id=None) if lease.unsettled else leases.delete()
    db.execute(change.filter_by(name=lease.name, server_id=server_id))
