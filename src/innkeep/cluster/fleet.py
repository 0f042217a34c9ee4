"""The sandboxes of all servers, as one fleet. A session's lease says which server runs its sandbox."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from innkeep.agents.versions import Version
from innkeep.cluster.leases import HeldElsewhere, Lease, Leases
from innkeep.cluster.logs import SharedLogs
from innkeep.cluster.membership import Member, Membership
from innkeep.cluster.peers import PATIENCE_SECONDS, PeerLost, Peers
from innkeep.cluster.remote import Host, RemoteSession
from innkeep.db import patiently
from innkeep.db.store import T
from innkeep.errors import Unavailable
from innkeep.identity import Subject
from innkeep.sandbox.interface import Launch, SandboxError
from innkeep.sessions import records
from innkeep.sessions.fleet import STOP_GRACE_SECONDS, Fleet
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
        self.logs = SharedLogs(self._logs, self._database, membership, peers, self.live.__contains__)
        longest_turn = max(self._settings.turn_timeout, self._settings.background_timeout)
        Host(peers, self.live, self._wake_here, longest_turn)
        peers.offer("stop", self._stop_here)
        membership.on_expulsion.append(self._kill_all)

    async def wake(self, session: Session, version: Version, subject: Subject, turn: Turn | None) -> LiveSession:
        async def there(holder: Member) -> LiveSession:
            await self._peers.call(holder, "wake", session=session, version=version, subject=subject, turn=turn)
            return RemoteSession(session, version, holder, self._peers, self._supervisors)

        return await _at_holder(lambda: self._wake_here(session, version, subject, turn), there)

    async def stop(self, key: str, grace_seconds: float = STOP_GRACE_SECONDS) -> bool:
        if self.draining and key in self.live:
            return await super().stop(key, grace_seconds)

        async def there(holder: Member) -> bool:
            return bool(await self._peers.call(holder, "stop", key=key, grace_seconds=grace_seconds))

        return await _at_holder(lambda: self._stop_here(key, grace_seconds), there)

    async def remove(self, key: str) -> None:
        await super().remove(key)
        await self.logs.remove(key)

    def log(self, key: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        return self.logs.read(key, follow=follow)

    async def close(self) -> None:
        """Turns that came through other servers get to finish. Each session is let go as soon as its own have."""
        self.draining, deadline = True, time.monotonic() + self._settings.drain_timeout

        async def let_go(live: LiveSession) -> None:
            while _is_answering(live) and time.monotonic() < deadline:
                await asyncio.sleep(RETRY_SECONDS)
            await self.stop(live.session.key)

        await asyncio.gather(*map(let_go, self.live.values()))
        await super().close()

    async def take_over(self, key: str) -> None:
        """Clear up after a session's last holder, unless a living server has the session."""
        with suppress(HeldElsewhere):
            async with self._leases.hold(key) as lease:
                lease.unsettled |= lease.users == 1
                await self._settle(lease)

    async def _wake_here(self, session: Session, version: Version, subject: Subject, turn: Turn | None) -> LiveSession:
        if self.draining:
            raise PeerLost
        async with self._hold(session.key):
            return await super().wake(session, version, subject, turn)

    async def _stop_here(self, key: str, grace_seconds: float) -> bool:
        async with self._hold(key):
            return await super().stop(key, grace_seconds)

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
        # What a stopping server leaves unfinished is resumed by another. So is what it fails to record here.
        unfinished, recorded = self.draining and bool(live.open_turns), False
        try:
            with patiently(0 if self.draining else math.inf):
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
    return any(not turn.background for turn in live.open_turns.values()) or time.monotonic() - live.active_at < 0.5


async def _at_holder(here: Callable[[], Awaitable[T]], there: Callable[[Member], Awaitable[T]]) -> T:
    """While a holder is silent and not yet expelled, the request waits."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            try:
                return await here()
            except HeldElsewhere as held:
                return await there(held.holder)
        except Unavailable as refusal:
            if time.monotonic() > deadline or not (isinstance(refusal, PeerLost) or refusal.code == HeldElsewhere.code):
                raise
        await asyncio.sleep(RETRY_SECONDS)
