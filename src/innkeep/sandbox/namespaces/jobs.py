"""Runs a build's commands."""

import asyncio
from pathlib import Path

from innkeep.sandbox.interface import Job
from innkeep.sandbox.namespaces import host
from innkeep.sandbox.namespaces.bubblewrap import Bubblewrap, Command, hand_over
from innkeep.sandbox.namespaces.view import job_view


class NamespaceJobs:
    """`data` stays hidden even if it lies inside something that jobs see, such as /usr.

    Under root, jobs run as another user: writable folders become that user's, and read-only ones must be open to it.
    """

    def __init__(self, data: Path | None = None) -> None:
        self._data = data

    async def run(self, job: Job) -> int:
        for path in job.writable.values():
            await asyncio.to_thread(_hand_over_new, path)
        process = await Bubblewrap.start(Command(job_view(job, self._data), job.command, job.environment), job.log)
        try:
            async with asyncio.timeout(job.timeout_seconds):
                return await process.wait()
        finally:
            await process.kill()


def _hand_over_new(path: Path) -> None:
    """A download cache only grows, so what an earlier job was given is not walked again."""
    if (owner := host.sandbox_owner()) is not None:
        was_given = path.is_dir() and path.stat().st_uid == owner
        for new in (
            [child for child in path.iterdir() if child.lstat().st_uid != owner] if was_given else [path.resolve()]
        ):
            hand_over(new)
