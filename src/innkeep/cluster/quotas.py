"""Disk caps on several servers. Only a session's holder can count its files, and each server knows its own uploads."""

import asyncio
from contextlib import suppress
from typing import Any

from innkeep.cluster.leases import Leases
from innkeep.cluster.membership import Member, Membership
from innkeep.cluster.peers import Peers
from innkeep.db import odometer
from innkeep.errors import Refusal
from innkeep.sessions.ledger import Ledger
from innkeep.sessions.quotas import Quotas
from innkeep.sessions.records import Session


class _SharedLedger(Ledger):
    """Rows that other servers store are found only by a count, so growing files must bring that nearer too."""

    def note_files(self, owner_id: str, size: int) -> None:
        if (growth := size - self._account(owner_id).files) > 0:
            odometer.advance(growth)
        super().note_files(owner_id, size)


class SharedQuotas(Quotas):
    def __init__(self, *parts: Any, membership: Membership, leases: Leases, peers: Peers) -> None:
        super().__init__(*parts)
        self._membership, self._leases, self._peers = membership, leases, peers
        self.ledger = _SharedLedger(self._database, self._subject_bytes)
        peers.offer("recount", super().recount)
        peers.offer("recount_if_written", super()._recount_if_written)
        peers.offer("recount_stale", super()._recount_stale)
        peers.offer("arriving", self._arriving_here)

    async def recount(self, session: Session) -> None:
        with suppress(Refusal):
            if holder := await self._leases.other_holder(session.key):
                self._stale.pop(session.key, None)
                await self._peers.call(holder, "recount", session=session)
            else:
                await super().recount(session)

    async def _recount_if_written(self, session: Session) -> None:
        if holder := await self._leases.other_holder(session.key):
            await self._ask([holder], "recount_if_written", session=session)
        else:
            await super()._recount_if_written(session)

    async def _recount_stale(self, owner_id: str | None) -> None:
        if owner_id:
            await self._ask(await self._membership.others(), "recount_stale", owner_id=owner_id)
        await super()._recount_stale(owner_id)

    async def _taken(self, session: Session) -> tuple[int, int]:
        odometer.advance(self._arriving[session.key])  # the ledger would hear of these only once they are stored
        # An upload joins the tallies before it stops arriving, so asking in this order misses none.
        arriving = await self._ask(await self._membership.others(), "arriving", session=session)
        of_session, of_subject = map(sum, zip(await super()._taken(session), *arriving, strict=True))
        return of_session, of_subject

    async def _arriving_here(self, session: Session) -> tuple[int, int]:
        return self._arriving[session.key], self._arriving[session.owner_id]

    async def _ask(self, members: list[Member], action: str, **arguments: Any) -> list[Any]:
        """The answers of those that give one. A server that has died has no upload left, and must not stop ours."""
        answers = []

        async def ask(member: Member) -> None:
            with suppress(Refusal):
                answers.append(await self._peers.call(member, action, **arguments))

        await asyncio.gather(*map(ask, members))
        return answers
