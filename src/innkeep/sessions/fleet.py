"""The sandboxes that this server runs: each is started on demand, watched, and stopped when idle."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import aiohttp

from innkeep import metrics
from innkeep.agents.versions import Version
from innkeep.db import Database
from innkeep.errors import NotReady, Refusal, Unavailable
from innkeep.identity import Subject
from innkeep.sandbox.interface import Backend, Launch, SandboxError
from innkeep.sessions import records
from innkeep.sessions.capacity import Capacity
from innkeep.sessions.durable_tasks import unfinished_tasks
from innkeep.sessions.launcher import Launcher
from innkeep.sessions.live import LiveSession, Turn
from innkeep.sessions.logs import LogWriter, SessionLogs
from innkeep.sessions.quotas import Quotas
from innkeep.sessions.records import Access, Session
from innkeep.settings import Settings
from innkeep.tasks import Tasks

# The SDK gives itself up to 30 seconds to store what it was doing.
STOP_GRACE_SECONDS = 32
# Turns have had the drain timeout by then, and both together fit in the 30 seconds that orchestrators allow.
SHUTDOWN_GRACE_SECONDS = 5

Procedure = TypeVar("Procedure", bound=Callable[..., Awaitable[Any]])


class Lifecycle(Protocol):
    """What has to happen to a session's turns when its sandbox comes and goes."""

    async def before_start(self, live: LiveSession) -> None: ...

    async def after_exit(self, live: LiveSession) -> None: ...

    async def after_takeover(self, session_key: str) -> None: ...


class Fleet:
    lifecycle: Lifecycle

    def __init__(
        self, settings: Settings, database: Database, backend: Backend, launcher: Launcher, logs: SessionLogs
    ) -> None:
        self._settings, self._database, self._backend = settings, database, backend
        self._launcher, self._logs = launcher, logs
        self._supervisors = Tasks()
        self.live: dict[str, LiveSession] = {}
        self.capacity = Capacity(settings, self._has_work)
        self.quotas = Quotas(settings, database, backend, logs, self.live)
        self.version_used_at: dict[str, float] = {}
        self.draining = False

    async def wake(self, session: Session, version: Version, subject: Subject, turn: Turn | None) -> LiveSession:
        """The session's ready sandbox, with `turn` open in it. The caller settles the turn."""
        if session.key not in self.live:
            await self.quotas.check_disk(session)
        # With no turn it is a recovery, which no client would ask for again.
        deadline = time.monotonic() + self._settings.sandbox_wait if turn else None
        while (live := self.live.get(session.key)) is None or live.stopping.is_set() or self.draining:
            if self.draining:
                raise Unavailable("The server is shutting down. Try again shortly.")
            if live:
                await live.gone.wait()
            elif self.capacity.has_room(session.owner_id):
                self._start(session, version, None if session.access == Access.SHARED else subject)
            else:
                await self.capacity.make_room(session.owner_id, deadline)
        if turn:
            live.open(turn)
        try:
            await live.started.wait()
            if live.failure:
                await live.gone.wait()
                raise live.failure
        except BaseException:
            if turn:
                live.settle(turn)
            raise
        return live

    async def stop(self, key: str, grace_seconds: float = STOP_GRACE_SECONDS) -> bool:
        """False if the session had no sandbox."""
        if live := self.live.get(key):
            live.ask_to_stop(grace_seconds)
            await live.gone.wait()
        return live is not None

    async def remove(self, key: str) -> None:
        """Remove a deleted session's sandbox, files and log."""
        await self.stop(key, grace_seconds=0)
        await self._backend.volume(key).destroy()
        await self.remove_log(key)

    async def remove_log(self, key: str) -> None:
        self._logs.remove(key)

    def at_holder(self, name: str, procedure: Procedure) -> Procedure:
        """Make a procedure, whose first argument is a session's `key`, run on the server that has that session."""
        return procedure

    def log(self, key: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        return self._logs.follow(key, lambda: follow and key in self.live)

    async def finish_turns(self, seconds: float) -> None:
        """Wait until no turn is open, in the foreground or the background, or the time is up."""
        deadline = time.monotonic() + seconds
        while any(live.open_turns for live in self.live.values()) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        self.draining = True
        self.capacity.announce()
        await asyncio.gather(*(self.stop(key, SHUTDOWN_GRACE_SECONDS) for key in list(self.live)))
        await self._supervisors.close()

    def _start(self, session: Session, version: Version, owner: Subject | None) -> None:
        log = self._logs.writer(session.key)
        live = self.live[session.key] = LiveSession(session, version, owner, log)
        self.capacity.add(live)
        self._supervisors.spawn(self._supervise(live, log))

    async def _supervise(self, live: LiveSession, log: LogWriter) -> None:
        key, outcome = live.session.key, "could not be started"
        try:
            launch = await self._begin(live)
            await self.capacity.wait_to_start(live)
            if live.stopping.is_set():
                raise SandboxError("it was stopped first")
            began = time.monotonic()
            live.sandbox = await self._backend.start(launch)
            outcome = await self._watch(live, began)
        except SandboxError as error:
            outcome = f"could not be started: {error}"
        except Refusal as refusal:
            live.failure = refusal
        finally:
            live.stopping.set()
            log("status", f"The agent {outcome.rstrip('.')}.")
            if not live.started.is_set():
                live.failure = live.failure or _not_ready(live.session, outcome)
                live.started.set()
            how = "not_ready" if live.failure else "stopped" if live.stop_was_asked else "crashed"
            metrics.exits.labels(live.session.agent_name, how).inc()
            try:
                await self._end(live)
            finally:
                log.close()
                del self.live[key]
                live.gone.set()
                self.capacity.remove(live)
                self.version_used_at[live.version.id] = time.monotonic()

    async def _begin(self, live: LiveSession) -> Launch:
        if not await self._database.write(records.update, live.session.key, stopped_at=None, failed=False):
            raise records.missing(live.session.id)
        await self.lifecycle.before_start(live)
        return await self._launcher.launch(live)

    async def _end(self, live: LiveSession) -> None:
        await self.lifecycle.after_exit(live)
        await self._database.write(records.update, live.session.key, stopped_at=time.time(), failed=bool(live.failure))
        await self.quotas.recount(live.session)

    async def _watch(self, live: LiveSession, began: float) -> str:
        """Stay with a sandbox until it has gone, and say why it went."""
        ways = (live.sandbox.wait(), self._serve(live, began), self._until_hung(live), _until_asked(live))
        endings = [asyncio.create_task(way) for way in ways]
        try:
            done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            return next(ending for ending in endings if ending in done).result()
        finally:
            live.stopping.set()
            for ending in endings[1:]:
                ending.cancel()
            await live.sandbox.stop(live.stop_grace if live.started.is_set() else 0)
            await asyncio.wait(endings)

    async def _serve(self, live: LiveSession, began: float) -> str:
        try:
            async with asyncio.timeout(self._settings.start_timeout):
                await _until_ready(live.sandbox.http)
        except TimeoutError:
            return f"did not answer GET /readiness within {self._settings.start_timeout:g} seconds"
        live.active_at = time.monotonic()
        live.started.set()
        metrics.record_start(live.session.agent_name, live.active_at - began)
        self.capacity.rest(live)
        idle_seconds = live.version.hosted.session_configuration.idle_timeout_seconds
        while True:
            await asyncio.sleep(max(live.active_at + idle_seconds - time.monotonic(), min(idle_seconds, 5)))
            if not await self._has_work(live) and time.monotonic() - live.active_at >= idle_seconds:
                live.ask_to_stop(STOP_GRACE_SECONDS)
                return f"was stopped after {idle_seconds} idle seconds; its files are kept"

    async def _until_hung(self, live: LiveSession) -> str:
        """An agent may block in a turn for long, so it is only asked for a sign of life once one has been given up."""
        limit = min(self._settings.start_timeout, self._settings.turn_timeout)
        with suppress(TimeoutError):
            while await live.doubted.wait():
                live.doubted.clear()
                async with asyncio.timeout(limit):
                    await _until_ready(live.sandbox.http)
        return f"did not answer GET /readiness for {limit:g} seconds, and was killed"

    async def _has_work(self, live: LiveSession) -> bool:
        if live.open_turns:
            return True
        if time.monotonic() - live.active_at > self._settings.background_timeout:
            return False
        tasks = await unfinished_tasks(self._backend.volume(live.session.key).state, live.session)
        return bool(tasks or live.open_turns)


async def _until_ready(agent: aiohttp.ClientSession) -> None:
    began = time.monotonic()
    while True:
        # The client of a sandbox that has just died is closed, and raises RuntimeError.
        with suppress(aiohttp.ClientError, OSError, RuntimeError):
            async with agent.get("/readiness", allow_redirects=False) as answer:
                if answer.status == 200:
                    return
        # Polling adds at most a twentieth to any start, and costs a slow one little CPU.
        await asyncio.sleep(min(max((time.monotonic() - began) / 20, 0.003), 0.25))


async def _until_asked(live: LiveSession) -> str:
    await live.stopping.wait()
    return "was stopped"


def _not_ready(session: Session, outcome: str) -> NotReady:
    return NotReady(
        f"The session {session.id} is not ready: its agent {outcome.rstrip('.')}. "
        f"Its log says more: `innkeep logs {session.agent_name} {session.id}`."
    )
