"""Runs a build's commands."""

import asyncio
from pathlib import Path

from innkeep.sandbox.interface import Job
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
            await asyncio.to_thread(hand_over, path)
        process = await Bubblewrap.start(Command(job_view(job, self._data), job.command, job.environment), job.log)
        try:
            async with asyncio.timeout(job.timeout_seconds):
                return await process.wait()
        finally:
            await process.kill()
