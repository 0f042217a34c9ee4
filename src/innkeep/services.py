"""Wiring: builds the server's parts and hands each what it needs."""

import asyncio
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

from innkeep import metrics
from innkeep.agents.artifacts import Artifacts
from innkeep.agents.build import Builder
from innkeep.agents.deployer import Deployer
from innkeep.agents.start_modes import StartModes
from innkeep.agents.versions import Version
from innkeep.audit.trail import FLUSH_SECONDS, Trail
from innkeep.console.links import SignInLinks
from innkeep.conversations import calls, conversations, responses
from innkeep.db import Connection, Database
from innkeep.db.location import settle_value
from innkeep.identity.authenticator import Authenticator
from innkeep.ids import new_id
from innkeep.memory.service import Memories
from innkeep.models.proxy import ModelProxy
from innkeep.models.upstream import Upstream
from innkeep.privacy import weight
from innkeep.privacy.erasure import Erasures
from innkeep.privacy.export import Exports
from innkeep.privacy.shared_sessions import SharedSessions
from innkeep.prompts.runner import PromptRunner
from innkeep.sandbox import backends
from innkeep.sessions import orphans
from innkeep.sessions.capacity import MEMORY_SWEEP_SECONDS
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.launcher import Launcher
from innkeep.sessions.logs import SessionLogs
from innkeep.sessions.retirement import Retirement
from innkeep.sessions.service import Sessions
from innkeep.sessions.templates import IdleTemplates
from innkeep.settings import DAY, MEBIBYTE, Settings
from innkeep.state import items as state_items
from innkeep.tasks import Tasks
from innkeep.turns.calls import AgentCalls
from innkeep.turns.follow_ups import FollowUps
from innkeep.turns.invocations import InvocationTurns
from innkeep.turns.recovery import Recovery
from innkeep.turns.responses import ResponseTurns
from innkeep.turns.storage import ResponseStorage
from innkeep.workflows import workflows

if TYPE_CHECKING:
    from innkeep.cluster.wiring import Cluster


class Services:
    def __init__(self, settings: Settings, database: Database, *, own_ca: Path, all_cas: Path) -> None:
        self.settings, self.database, self.tasks = settings, database, Tasks()
        data = settings.data
        self.authenticator = Authenticator(settings, database)
        self.sign_in_links = SignInLinks(self.authenticator)
        self.audit = Trail(database, settings.audit_retention_days)
        self.upstream = Upstream(settings)
        self.models = ModelProxy(database, self.upstream)
        self.memories = Memories(settings, database, self.upstream)
        self.prompts = PromptRunner(database, self.models, self.memories)

        installation = database.write_now(settle_value, "sandbox_label", new_id("installation"))
        self._sandboxing = sandboxing = backends.choose(settings, installation)
        self.backend = sandboxing.backend
        self.artifacts = Artifacts(data)
        self.launcher = Launcher(settings, self.artifacts, self.backend, own_ca=own_ca, all_cas=all_cas)
        builder = Builder(sandboxing.jobs, settings.build_cache or data / "build-cache")
        self.cluster = self._new_cluster() if database.shared else None
        new_deployer, new_fleet = (self.cluster.deployer, self.cluster.fleet) if self.cluster else (Deployer, Fleet)
        self.deployer: Deployer = new_deployer(
            database, self.artifacts, builder, sandboxing, self.launcher.prepare, self.tasks
        )
        self._start_modes = StartModes(
            database, self.launcher.program, sandboxing.foresee, self.deployer.try_again, self.tasks
        )
        self.launcher.note_start = self._start_modes.note

        self.logs = SessionLogs(data, settings.session_log_mb * MEBIBYTE)
        self.fleet: Fleet = new_fleet(settings, database, self.backend, self.launcher, self.logs)
        self.fleet.quotas.ledger.weigh_rows = weight.of
        volumes = self.cluster.volumes(self.backend) if self.cluster else self.backend
        self.sessions = Sessions(settings, database, volumes, self.fleet, self.logs)
        self.retirement = Retirement(database, self.sessions, self.deployer)

        self.recovery = self.fleet.lifecycle = Recovery(settings, database, self.backend, self.fleet, self.tasks)
        self.responses = ResponseTurns(settings, database, self.fleet, self.sessions, self.prompts)
        self.follow_ups = FollowUps(settings, database, self.fleet, self.recovery)
        self.invocations = InvocationTurns(settings, database, self.fleet)
        self.calls = AgentCalls(settings, database, self.responses, self.invocations, self.tasks)
        self.storage = ResponseStorage(database)

        shared = SharedSessions(self.backend, self.fleet)
        self.erasures = Erasures(
            database,
            self.sessions,
            shared,
            self.tasks,
            self.memories.recall.forget,
            settings.audit_retention_days,
        )
        self.exports = Exports(settings, database, volumes, self.fleet)

    async def start(self) -> None:
        if self.cluster:
            await self.cluster.start(self.logs.folder)
        else:
            await self.deployer.resume()
            await self.recovery.after_restart()
        await self._start_modes.review()
        self.memories.start()
        templates = IdleTemplates(self.database, self.backend, self.fleet, self.settings.template_idle_timeout)
        for sweep in (
            self.sessions.sweep,
            self.recovery.sweep,
            self._expire,
            self.erasures.sweep,
            self.audit.expire,
            self.fleet.quotas.sweep,
            templates.release,
        ):
            self.tasks.repeat(sweep, self.settings.sweep_interval)
        self.tasks.repeat(self.fleet.capacity.sweep, MEMORY_SWEEP_SECONDS)
        self.tasks.repeat(self.audit.flush, FLUSH_SECONDS)
        self.tasks.repeat(self._reconcile, 10 * self.settings.sweep_interval)
        self.tasks.repeat(self._sample, metrics.SAMPLE_SECONDS)

    async def drain(self, requests: asyncio.Task[None]) -> None:
        """Let turns and `requests` finish. What is left is broken off at its source, so that its client is told."""
        deadline = time.monotonic() + self.settings.drain_timeout
        await self.fleet.finish_turns(self.settings.drain_timeout)
        await self.fleet.close()
        await asyncio.wait([requests], timeout=max(deadline - time.monotonic(), 0))
        if not requests.done():
            await self.memories.close()  # first, or an extraction would be stored as failed and not taken up again
            self.upstream.break_off()

    async def close(self) -> None:
        await self.fleet.close()
        await self.tasks.close()
        await self.audit.flush()
        await self.backend.close()
        if self.cluster:
            await self.cluster.node.leave()
        await self.memories.close()
        await self.upstream.close()

    async def _sample(self) -> None:
        metrics.series.close_sample(len(self.fleet.live))
        metrics.free_disk.set(shutil.disk_usage(self.settings.data).free)

    def _new_cluster(self) -> "Cluster":
        from innkeep.cluster.wiring import Cluster

        return Cluster(self.settings, self.database, self.tasks, self.backend.session_folder, self._backend_has)

    async def _backend_has(self, version: Version) -> bool:
        has_program = self._sandboxing.has_program
        return has_program is not None and await has_program(await asyncio.to_thread(self.launcher.program, version))

    async def _reconcile(self) -> None:
        if self._sandboxing.reconcile:
            await self._sandboxing.reconcile(lambda names: self.database.read(orphans.unknown, names))

    async def _expire(self) -> None:
        await self.database.write(_delete_expired, self.settings.history_retention_days)
        await self.database.scrub()


def _delete_expired(db: Connection, history_days: float | None) -> None:
    state_items.delete_expired(db)
    workflows.delete_expired(db)
    calls.delete_expired(db)
    if history_days:
        cutoff = time.time() - history_days * DAY
        conversations.delete_unused(db, cutoff)
        responses.delete_older(db, cutoff)
