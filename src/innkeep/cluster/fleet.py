"""The sandboxes of all servers, as one fleet. A session's lease says which server runs its sandbox."""

import asyncio
import functools
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, cast

from innkeep.agents.versions import Version
from innkeep.cluster.leases import HeldElsewhere, Lease, Leases
from innkeep.cluster.logs import SharedLogs
from innkeep.cluster.membership import Member, Membership
from innkeep.cluster.peers import PATIENCE_SECONDS, PeerLost, Peers
from innkeep.cluster.quotas import SharedQuotas
from innkeep.cluster.remote import Host, RemoteSession
from innkeep.db.store import T, Unreachable
from innkeep.errors import Refusal, Unavailable
from innkeep.identity import Subject
from innkeep.sandbox.interface import Launch, SandboxError
from innkeep.sessions import records
from innkeep.sessions.fleet import SHUTDOWN_GRACE_SECONDS, STOP_GRACE_SECONDS, Fleet, Procedure
from innkeep.sessions.live import LiveSession, Turn
from innkeep.sessions.records import Session

RETRY_SECONDS = 0.1


class SharedFleet(Fleet):
    def __init__(
        self,
        *parts: Any,
        membership: Membership,
        leases: Leases,
        peers: Peers,
        provide: Callable[[Version], Awaitable[None]],
    ) -> None:
        super().__init__(*parts)
        self._leases, self._peers, self._provide = leases, peers, provide
        self._held: dict[str, Lease] = {}
        self._leaving = False
        self.logs = SharedLogs(self._logs, self._database, membership, peers, self.live.__contains__)
        counted = self._settings, self._database, self._backend, self._logs, self.live
        self.quotas = SharedQuotas(*counted, membership=membership, leases=leases, peers=peers)
        longest_turn = max(self._settings.turn_timeout, self._settings.background_timeout)
        Host(peers, self.live, self._wake_for_peer, longest_turn)
        self._stop_anywhere = self.at_holder("stop", super().stop)
        membership.on_expulsion.append(self._kill_all)

    async def wake(self, session: Session, version: Version, subject: Subject, turn: Turn | None) -> LiveSession:
        async def there(holder: Member) -> LiveSession:
            await self._peers.call(holder, "wake", session=session, version=version, subject=subject, turn=turn)
            return RemoteSession(session, version, holder, self._peers, self._supervisors)

        return await _at_holder(lambda: self._wake_here(session, version, subject, turn), there)

    async def stop(self, key: str, grace_seconds: float = STOP_GRACE_SECONDS) -> bool:
        if self.draining and key in self.live:
            return await super().stop(key, grace_seconds)
        return await self._stop_anywhere(key, grace_seconds)

    async def remove_log(self, key: str) -> None:
        await super().remove_log(key)
        await self.logs.remove(key)

    def at_holder(self, name: str, procedure: Procedure) -> Procedure:
        """Arguments and the result may travel as JSON."""
        signature = inspect.signature(procedure)

        @functools.wraps(procedure)
        async def here(**arguments: Any) -> Any:
            async with self._hold(arguments["key"]):
                return await procedure(**arguments)

        async def anywhere(*given: Any, **named: Any) -> Any:
            arguments = signature.bind(*given, **named).arguments
            return await _at_holder(lambda: here(**arguments), lambda at: self._peers.call(at, name, **arguments))

        self._peers.offer(name, here)
        return cast(Procedure, anywhere)

    @asynccontextmanager
    async def holder(self, key: str) -> AsyncIterator[Member | None]:
        """The living server that holds the session. None means this one, which keeps it until the block ends."""

        async def there(holder: Member) -> Member | None:
            await self._peers.call(holder, "ping")
            return holder

        async with AsyncExitStack() as held:
            yield await _at_holder(lambda: held.enter_async_context(self._hold(key)), there)

    def log(self, key: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        return self.logs.read(key, follow=follow)

    async def finish_turns(self, seconds: float) -> None:
        """Each session is let go as soon as its own turns are over, so that another server can have it."""
        self._leaving, deadline = True, time.monotonic() + seconds
        self._leases.stop_prolonging()

        async def let_go(live: LiveSession) -> None:
            while _is_answering(live):
                if time.monotonic() > deadline:
                    return
                await asyncio.sleep(RETRY_SECONDS)
            live.ask_to_stop(SHUTDOWN_GRACE_SECONDS)

        await asyncio.gather(*map(let_go, self.live.values()))
        await super().finish_turns(deadline - time.monotonic())

    async def take_over(self, key: str) -> None:
        """Clear up after a session's last holder, unless a living server has the session."""
        with suppress(HeldElsewhere):
            async with self._leases.hold(key) as lease:
                lease.unsettled |= lease.users == 1
                await self._settle(lease)

    async def _wake_here(self, session: Session, version: Version, subject: Subject, turn: Turn | None) -> LiveSession:
        async with self._hold(session.key):
            return await super().wake(session, version, subject, turn)

    async def _wake_for_peer(
        self, session: Session, version: Version, subject: Subject, turn: Turn | None
    ) -> LiveSession:
        live = self.live.get(session.key)
        if self.draining or (self._leaving and not (live and live.open_turns)):
            raise PeerLost
        return await self._wake_here(session, version, subject, turn)

    @asynccontextmanager
    async def _hold(self, key: str) -> AsyncIterator[None]:
        async with self._leases.hold(key) as lease:
            await self._settle(lease)
            yield

    async def _settle(self, lease: Lease) -> None:
        async with lease.settling:
            if lease.unsettled and not self.draining:
                try:
                    await self._backend.evict(lease.name, lease.epoch)
                except SandboxError as error:
                    raise Unavailable(str(error)) from None
                await self.lifecycle.after_takeover(lease.name)
                await self._database.write(records.mark_stopped, lease.name)
                lease.unsettled = False

    async def _begin(self, live: LiveSession) -> Launch:
        lease = self._held[live.session.key] = await self._leases.acquire(live.session.key)
        await self._settle(lease)
        await self._provide(live.version)
        return replace(await super()._begin(live), epoch=lease.epoch)

    async def _end(self, live: LiveSession) -> None:
        if (lease := self._held.pop(live.session.key, None)) is None:
            return
        # What a stopping server leaves unfinished passes to an heir. So does what cannot be recorded now.
        unfinished, recorded = self.draining and bool(live.open_turns), False
        try:
            with suppress(Refusal):
                if await self._leases.still_holds(lease):
                    await super()._end(live)
                    recorded = True
        finally:
            lease.unsettled |= unfinished or not recorded
            self._leases.release(lease)

    def _kill_all(self) -> None:
        for live in self.live.values():
            live.ask_to_stop(0)


def _is_answering(live: LiveSession) -> bool:
    """A turn that has just settled has yet to be vouched for."""
    return bool(live.open_turns) or time.monotonic() - live.active_at < 0.5


async def _at_holder(here: Callable[[], Awaitable[T]], there: Callable[[Member], Awaitable[T]]) -> T:
    """While the holder is silent, leaving or cut off from the database, the request waits for the lease to move."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return await here()
        except HeldElsewhere as held:
            holder = held.holder
        try:
            return await there(holder)
        except Unavailable as refusal:
            may_move = isinstance(refusal, PeerLost) or refusal.code in (HeldElsewhere.code, Unreachable.code)
            if not may_move or time.monotonic() > deadline:
                raise
        await asyncio.sleep(RETRY_SECONDS)
