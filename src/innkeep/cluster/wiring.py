"""The parts that take the place of a lone server's when the database is PostgreSQL."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, cast

from innkeep.agents.versions import Version
from innkeep.cluster.deployer import SharedDeployer
from innkeep.cluster.fleet import SharedFleet
from innkeep.cluster.membership import SILENCE_SECONDS
from innkeep.cluster.node import Node
from innkeep.cluster.volumes import HeldVolumes, LingeringVolumes
from innkeep.conversations import responses
from innkeep.db import Database, page_ends
from innkeep.sandbox.interface import Backend, Volumes
from innkeep.settings import Settings
from innkeep.tasks import Tasks


class Cluster:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        tasks: Tasks,
        session_folder: Path | None,
        needs_no_copy: Callable[[Version], Awaitable[bool]],
    ) -> None:
        self._needs_no_copy = needs_no_copy
        self._settings, self._database, self._tasks = settings, database, tasks
        self.node = node = Node(settings, database, session_folder)
        self._shared: dict[str, Any] = {"membership": node.membership, "leases": node.leases, "peers": node.peers}

    def deployer(self, *parts: Any) -> SharedDeployer:
        self._deployer = SharedDeployer(*parts, needs_no_copy=self._needs_no_copy, **self._shared)
        return self._deployer

    def fleet(self, *parts: Any) -> SharedFleet:
        self._fleet = SharedFleet(*parts, provide=self._deployer.provide, **self._shared)
        return self._fleet

    def volumes(self, backend: Backend) -> Volumes:
        if backend.session_folder:
            return backend
        return HeldVolumes(cast(LingeringVolumes, backend), self._fleet, self.node.leases, self.node.peers)

    async def start(self, log_folder: Path) -> None:
        """In place of a lone server's recovery, which takes all that is unfinished to be its own."""
        await self.node.join(log_folder)
        self.node.inherit(self._take_over)
        self.node.membership.on_expulsion.append(self._catch_up)
        self._catch_up()
        self._tasks.spawn(self._adopt_unfinished())
        self._tasks.repeat(self._deployer.stand_by, SILENCE_SECONDS)
        self._tasks.repeat(self._sweep, self._settings.sweep_interval)

    def _catch_up(self) -> None:
        self._tasks.spawn(self._fleet.logs.catch_up())

    async def _take_over(self, name: str) -> None:
        await (self._deployer if name.startswith("version_") else self._fleet).take_over(name)

    async def _adopt_unfinished(self) -> None:
        for key in {stored.session_key for stored in await self._database.read(responses.unfinished)}:
            if key:
                await self._fleet.take_over(key)

    async def _sweep(self) -> None:
        await self._deployer.resume()
        await self._database.write(page_ends.delete_old)
