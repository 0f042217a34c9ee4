"""Leaves no response running for ever: when its sandbox goes, it is resumed if the agent can, and failed if not."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress

from innkeep.agents import versions
from innkeep.agents.versions import Version
from innkeep.conversations import calls, responses
from innkeep.conversations.responses import Stored, as_error
from innkeep.db import Connection, Database
from innkeep.db.tables.conversations import responses as response_rows
from innkeep.errors import BadGateway, Refusal, Unavailable
from innkeep.identity import Subject, subjects
from innkeep.sandbox.interface import Backend
from innkeep.sessions import records
from innkeep.sessions.durable_tasks import tasks_to_resume
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.live import CALL_ID_GRACE_SECONDS, LiveSession, Turn
from innkeep.sessions.quotas import DISK_QUOTA_CODE
from innkeep.sessions.records import Session
from innkeep.settings import Settings
from innkeep.tasks import Tasks
from innkeep.wire import Json

logger = logging.getLogger(__name__)

MAX_RECOVERIES = 5
LONGEST_PAUSE_SECONDS = 30
_CUT_SHORT = "The agent stopped before it finished this response. The session's log says why."


class Recovery:
    def __init__(self, settings: Settings, database: Database, backend: Backend, fleet: Fleet, tasks: Tasks) -> None:
        self._settings, self._database, self._backend = settings, database, backend
        self._fleet, self._tasks = fleet, tasks
        self._decide_at_holder = fleet.at_holder("decide_recovery", self._decide)
        self._undecided: set[str] = set()
        """Responses whose sessions' files were out of reach, and are being tried again."""

    async def before_start(self, live: LiveSession) -> None:
        """A resumed turn comes back with its first call id."""
        for turn in await self._database.read(_turns_to_resume, live.session.key):
            live.open(turn)

    async def after_exit(self, live: LiveSession) -> None:
        def cut_short(db: Connection) -> list[Stored]:
            # A deleted session's responses have lost their link to it, so look them up by their turns too.
            running = [responses.find(db, turn.response_id) for turn in turns if turn.response_id]
            linked = responses.unfinished_in(db, live.session.key)
            return list({stored.id: stored for stored in (*linked, *running) if stored and stored.unfinished}.values())

        turns = list(live.open_turns.values())
        crashed = not live.stop_was_asked
        await self._pick_up(await self._database.read(cut_short), crashed=crashed, wake=crashed)

    async def after_restart(self) -> None:
        await self._database.insist(calls.interrupt)
        await self._pick_up(await self._database.read(responses.unfinished))

    async def after_takeover(self, session_key: str) -> None:
        """The server that ran this session has gone. If the session was deleted, its responses name none."""
        await self._database.insist(calls.interrupt, session_key)
        named = response_rows.c.session_key
        await self._pick_up(await self._database.read(responses.unfinished, (named == session_key) | named.is_(None)))

    def resume(self, stored: Stored) -> None:
        if stored.session_key and stored.session_key not in self._fleet.live:
            self._tasks.spawn(self._wake(stored))

    async def end(self, stored: Stored, status: str, message: str | None = None) -> Json | None:
        error = as_error(BadGateway(message)) if message else None
        response = await self._database.insist(responses.settle, stored.id, status, error)
        live = self._fleet.live.get(stored.session_key or "")
        if live and (turn := live.turn_answering(stored.id)):
            live.settle(turn)
        return response

    async def sweep(self) -> None:
        """End what has run out of time, and what an agent has left unfinished after its turn."""
        now, limit = time.time(), self._settings.background_timeout
        for stored in await self._database.read(responses.unfinished):
            live = self._fleet.live.get(stored.session_key or "")
            if now - stored.created_at > limit:
                await self.end(stored, "failed", f"The response was not finished within {limit:g} seconds.")
            elif live and not live.recent_turn(stored.id) and now - stored.created_at > CALL_ID_GRACE_SECONDS:
                await self.end(stored, "failed", "The turn ended, and the agent never finished this response.")
            elif stored.session_key and not live and not self._database.shared:
                await self._pick_up([stored], wake=False)  # a full disk kept `after_exit` from doing it
        # A turn whose response was deleted with its conversation would otherwise keep its sandbox awake.
        for live in list(self._fleet.live.values()):
            for turn in [turn for turn in live.open_turns.values() if turn.background]:
                if now - turn.started_at > limit:
                    live.settle(turn)

    async def _pick_up(self, abandoned: list[Stored], *, crashed: bool = False, wake: bool = True) -> None:
        by_session: dict[str, list[str]] = {}
        for stored in abandoned:
            if not stored.session_key:
                await self.end(stored, "failed", _CUT_SHORT)
            elif stored.id not in self._undecided:
                by_session.setdefault(stored.session_key, []).append(stored.id)
        for key, ids in by_session.items():
            try:
                await self._decide(key, ids, crashed, wake)
            except Unavailable as refusal:
                logger.warning("a recovery has to wait", extra={"cause": refusal.message})
                self._undecided.update(ids)
                self._tasks.spawn(self._decide_later(key, ids, crashed, wake))

    async def _decide_later(self, key: str, ids: list[str], crashed: bool, wake: bool) -> None:
        """It ends at the latest when the sweep fails the responses for their age."""
        try:
            for attempt in itertools.count():
                await asyncio.sleep(min(1 << attempt, LONGEST_PAUSE_SECONDS))
                with suppress(Unavailable):
                    return await self._decide_at_holder(key, ids, crashed, wake)
        finally:
            self._undecided.difference_update(ids)

    async def _decide(self, key: str, ids: list[str], crashed: bool, wake: bool) -> None:
        """Fail those of a session's responses that its agent would not resume, and then wake it for the rest."""
        waiting = await self._database.read(responses.unfinished, response_rows.c.id.in_(ids))
        eligible = [stored for stored in waiting if stored.call_id and stored.recoveries < MAX_RECOVERIES]
        session = await self._database.read(records.by_key, key) if eligible else None
        tasks = await tasks_to_resume(self._backend.volume(key).state, session) if session else []
        kept = [stored for stored in eligible if any(stored.id.encode() in task for task in tasks)]
        for stored in waiting:
            if stored not in kept:
                await self.end(stored, "failed", _CUT_SHORT)
            elif crashed:
                await self._database.write(responses.count_recovery, stored)
        if kept and wake:
            self._tasks.spawn(self._wake(kept[0]))

    async def _wake(self, stored: Stored) -> None:
        if found := await self._database.read(whereabouts, stored):
            try:
                await self._fleet.wake(*found, None)
            except Refusal as refusal:
                # Any other start that fails is in the session's log, and comes back to `after_exit`.
                if refusal.code == DISK_QUOTA_CODE:
                    for waiting in await self._database.read(responses.unfinished_in, found[0].key):
                        await self.end(waiting, "failed", f"The response could not be resumed. {refusal.message}")


def whereabouts(db: Connection, stored: Stored) -> tuple[Session, Version, Subject] | None:
    session = records.by_key(db, stored.session_key or "")
    version = versions.by_id(db, session.version_id) if session else None
    subject = subjects.by_id(db, stored.subject_id)
    return (session, version, subject) if session and version and subject else None


def _turns_to_resume(db: Connection, session_key: str) -> list[Turn]:
    return [
        Turn(subject, stored.call_id, stored.id, stored.conversation_id, stored.previous_id, True, stored.created_at)
        for stored in responses.unfinished_in(db, session_key)
        if stored.call_id and (subject := subjects.by_id(db, stored.subject_id))
    ]
