"""Runs a build's commands in pods, so that the server's own pod needs no privilege and lends them no credential."""

import asyncio
import shutil
import tempfile
import uuid
from pathlib import Path, PurePosixPath

from innkeep.sandbox.interface import Job, Limits, SandboxError
from innkeep.sandbox.kubernetes.keeper import parcels
from innkeep.sandbox.kubernetes.pod import Pod, answer
from innkeep.sandbox.kubernetes.pods import Pods
from innkeep.sandbox.kubernetes.running import Order, Process
from innkeep.sandbox.kubernetes.specs import Mount, Plan

_LIMITS = Limits(cpus=2, memory_bytes=4 << 30, processes=0, disk_bytes=0)


class KubernetesJobs:
    """A job gets copies of its folders, and the writable ones are copied back."""

    def __init__(self, pods: Pods) -> None:
        self._pods = pods

    async def run(self, job: Job) -> int:
        kept = {path: source for path, source in job.writable.items() if path not in job.caches}
        folders: dict[str, dict[str, Path]] = {path: {} for path in job.caches if path in job.writable}
        for path, source in {**job.read_only, **kept}.items():
            if source.is_file():
                folders.setdefault(str(PurePosixPath(path).parent), {})[PurePosixPath(path).name] = source
            elif not _is_in_the_image(path, source):
                folders[path] = {".": source}
        plan = Plan(f"build-{uuid.uuid4().hex}", "build", dict.fromkeys(folders, Mount()), _LIMITS)
        async with asyncio.timeout(job.timeout_seconds), self._pods.helper(plan) as pod:
            for path, sources in folders.items():
                async with pod.request("unpack", path=path) as stream:
                    await parcels.send(stream, sources, self._pods.scratch)
                    await answer(stream)
            process = await Process.start(pod, Order(job.command, job.environment, job.workdir, fenced=False), job.log)
            if (status := await process.status) is None:
                raise SandboxError(f"The build {await self._pods.fate(pod)}. Deploy again.")
            for path, target in kept.items():
                await _fetch(pod, path, target)
            return status


def _is_in_the_image(path: str, source: Path) -> bool:
    """Pods run the server's image, so they have its interpreters."""
    return path == str(source) and any(source.glob("bin/python3*"))


async def _fetch(pod: Pod, path: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (fresh := Path(scratch, "fresh")).mkdir()
        shutil.copymode(target, fresh)
        async with pod.request("pack", path=path) as stream:
            await parcels.receive(stream, fresh, target.parent)
        await asyncio.to_thread(shutil.rmtree, target)
        fresh.rename(target)
