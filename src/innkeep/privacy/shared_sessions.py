"""Takes an erased user's traces out of a shared session, which lives on for its other users."""

import asyncio
import re
from collections.abc import Set
from contextlib import suppress

from innkeep.errors import Invalid, NotFound
from innkeep.privacy.walk import walk
from innkeep.sandbox.interface import Backend, Files
from innkeep.sessions.fleet import STOP_GRACE_SECONDS, Fleet
from innkeep.sessions.live import LiveSession
from innkeep.sessions.logs import FLUSH_SECONDS

# Where the SDK keeps requests and event streams, a file for each turn.
SDK_FOLDERS = ("tasks", "streams", "responses")
# How long others' turns may take to end, when the sandbox has to stop and when that would only be better.
MUST_STOP_SECONDS, MAY_STOP_SECONDS = 20, 1
_ID = re.compile(rb"(?:user|caresp|inv)_[0-9A-Za-z]{32,50}")
_LONGEST_ID = 64


class SharedSessions:
    def __init__(self, backend: Backend, fleet: Fleet) -> None:
        self._backend, self._fleet = backend, fleet
        self.clear = fleet.at_holder("clear_shared", self._clear)

    async def _clear(self, key: str, subject_id: str, ids: list[str]) -> tuple[int, bool]:
        """How many of the SDK's files held one of the user's `ids`, and whether the sandbox was left running."""
        state, marks = self._backend.volume(key).state, {each.encode() for each in ids}
        # First, so that a sandbox which another user wakes meanwhile resumes none of this user's tasks.
        removed = await _remove_marked(state, marks)
        live = self._fleet.live.get(key)
        has_turn = live is not None and any(turn.subject.id == subject_id for turn in live.open_turns.values())
        must_stop = has_turn or any(path.startswith("tasks/") for path in removed)
        quiet = await _others_finish(live, subject_id, MUST_STOP_SECONDS if must_stop else MAY_STOP_SECONDS)
        if stopped := quiet or must_stop:
            await self._fleet.stop(key, 1 if quiet else STOP_GRACE_SECONDS)
        removed |= await _remove_marked(state, marks)
        await asyncio.sleep(2 * FLUSH_SECONDS)
        # Any line could be about this user.
        await self._fleet.remove_log(key)
        return len(removed), not stopped


async def _others_finish(live: LiveSession | None, subject_id: str, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while live and any(turn.subject.id != subject_id for turn in live.open_turns.values()):
                await asyncio.sleep(0.02)
        return True
    return False


async def _remove_marked(state: Files, marks: Set[bytes]) -> set[str]:
    removed = set()
    for folder in SDK_FOLDERS:
        async for path, _ in walk(state, folder):
            with suppress(Invalid, NotFound):
                if await _is_marked(state, path, marks):
                    await state.delete(path, recursive=False)
                    removed.add(path)
    return removed


async def _is_marked(state: Files, path: str, marks: Set[bytes]) -> bool:
    window = path.encode() + b"\n"
    async with state.read(path) as download:
        async for chunk in download.chunks:
            window += chunk
            if not marks.isdisjoint(_ID.findall(window)):
                return True
            window = window[-_LONGEST_ID:]
    return not marks.isdisjoint(_ID.findall(window))
