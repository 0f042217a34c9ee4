"""Keeps each version's record of how its sessions start true, as settings change and templates fail and recover."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from innkeep.agents import versions
from innkeep.agents.versions import Version
from innkeep.db import Database
from innkeep.errors import Refusal
from innkeep.sandbox.interface import UNTRIED, Program, StartMode
from innkeep.tasks import Tasks


class StartModes:
    def __init__(
        self,
        database: Database,
        program: Callable[[Version], Program],
        foresee: Callable[[Program, StartMode], StartMode],
        try_again: Callable[[Version], Awaitable[None]],
        tasks: Tasks,
    ) -> None:
        self._database, self._tasks = database, tasks
        self._program, self._foresee, self._try_again = program, foresee, try_again
        self._tried: set[str] = set()
        self._in_order, self._one_trial = asyncio.Lock(), asyncio.Lock()

    async def review(self) -> None:
        """As the server starts: its settings may not be those that the records were made under."""
        active = await self._database.read(versions.active)
        for version, mode in await asyncio.to_thread(lambda: [(each, self._mode_now(each)) for each in active]):
            if mode != version.starts:
                await self._record(version.id, mode)
            if mode == UNTRIED:
                self._try_once(version.id)

    def note(self, version: Version, mode: StartMode) -> None:
        """How a session has just started. If that was for want of a trial, the record already says why that failed."""
        if mode == UNTRIED:
            self._try_once(version.id)
        else:
            self._tasks.spawn(self._record(version.id, mode))

    def _mode_now(self, version: Version) -> StartMode:
        try:
            return self._foresee(self._program(version), version.starts)
        except Refusal:  # Its runtime has gone, which `innkeep doctor` reports.
            return version.starts

    async def _record(self, version_id: str, mode: StartMode) -> None:
        # If it cannot be stored now, the next start of a session stores it.
        with suppress(Refusal):
            async with self._in_order:
                if await self._database.peek(versions.start_differs, version_id, mode):
                    await self._database.write(versions.set_start_mode, version_id, mode)

    def _try_once(self, version_id: str) -> None:
        if version_id not in self._tried:
            self._tried.add(version_id)
            self._tasks.spawn(self._try(version_id))

    async def _try(self, version_id: str) -> None:
        async with self._one_trial:
            if version := await self._database.read(versions.by_id, version_id):
                await self._try_again(version)
