"""Programs and sessions for any back end."""

import asyncio
import json
import os
import sys
import textwrap
import uuid
import venv
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import aiohttp

from innkeep.sandbox.interface import AGENT_PORT, HOME, Launch, Limits, Program
from innkeep.sandbox.namespaces.guest import kernel

PROJECT = Path(__file__).parents[2]
MIB = 1024 * 1024
AGENT = Path(__file__).with_name("agent.py").read_text()
ENVIRONMENT = {"PATH": "/venv/bin:/usr/bin:/bin", "HOME": HOME, "PORT": str(AGENT_PORT), "LANG": "C.UTF-8"}
ENVIRONMENT |= {"PYTHONUNBUFFERED": "1"}


def build(folder, prelude="", *, dependencies=None, files=None, **changes):
    """A program whose main.py runs `prelude` and then serves. `dependencies` are modules, by name."""
    venv.create(folder / "venv", symlinks=True)
    (folder / "app").mkdir()
    for name, text in {"main.py": textwrap.dedent(prelude) + "\n" + AGENT, **(files or {})}.items():
        (folder / "app" / name).write_text(text)
    for name, source in (dependencies or {}).items():
        (site_packages(folder) / f"{name}.py").write_text(textwrap.dedent(source))
    limits = Limits(cpus=2, memory_bytes=512 * MIB, processes=128, disk_bytes=256 * MIB)
    program = Program(uuid.uuid4().hex, folder, Path(sys.base_prefix), ["python", "main.py"], ENVIRONMENT, limits)
    return replace(program, **changes)


def site_packages(folder):
    return next(folder.glob("venv/lib/python*/site-packages"))


def limited(program, **limits):
    return replace(program, id=uuid.uuid4().hex, limits=replace(program.limits, **limits))


async def prepare(backend, program):
    try:
        return await backend.prepare(Launch(program, "trial", {"SESSION": "trial"}, [], lambda *_: None))
    finally:
        await backend.volume("trial").destroy()


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


async def chunks(*pieces):
    for piece in pieces:
        yield piece


async def read(files, path):
    async with files.read(path) as download:
        return b"".join([chunk async for chunk in download.chunks])


def holders_of_volume(name):
    return host_processes(f"/{name}/", "mountinfo")


def host_processes(marker, file="cmdline"):
    """The ids of the host's processes that have `marker` on their command line, or in another of their files."""
    found = []
    for path in Path("/proc").glob(f"[0-9]*/{file}"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def become_an_ordinary_user(uid=60777):
    """Whatever closed folder holds the interpreter or the project becomes that user's mode-700 home."""
    kernel.unshare(kernel.NEW_MOUNTS)
    kernel.keep_mounts_to_ourselves()
    needed = {path: kernel.detached_mount(path) for path in sorted({PROJECT, Path(sys.prefix), Path(sys.base_prefix)})}
    for path, mount in needed.items():
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & 0o001 and folder.stat().st_uid != uid:
                kernel.mount("tmpfs", str(folder), 0, f"mode=700,uid={uid},gid={uid}")
        path.mkdir(parents=True, exist_ok=True)
        kernel.attach_mount(mount, path)
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


class Session:
    @classmethod
    async def start(cls, backend, program, name=None, *, environment=None, endpoints=(), ready=True):
        self = cls()
        self.name, self.log, self.modes = name or uuid.uuid4().hex, [], []
        self.volume = backend.volume(self.name)
        environment = {"SESSION": self.name, **(environment or {})}
        launch = Launch(program, self.name, environment, endpoints, lambda *line: self.log.append(line))
        self.sandbox = await backend.start(replace(launch, report=self.modes.append))
        async with asyncio.timeout(60):
            while ready:
                with suppress(aiohttp.ClientError):
                    async with self.sandbox.http.get("/readiness"):
                        break
                await asyncio.sleep(0.01)
        return self

    async def run(self, source):
        async with self.sandbox.http.post("/run", data=textwrap.dedent(source)) as answer:
            return json.loads(await answer.read())

    async def value(self, expression):
        return await self.run(f"result = {expression}")

    async def run_to_death(self, source):
        """Run something that ends the sandbox, and return why it ended."""
        with suppress(aiohttp.ClientError, json.JSONDecodeError):
            await self.run(source)
        return await asyncio.wait_for(self.sandbox.wait(), 60)

    def lines(self, stream):
        return [line for found, line in self.log if found == stream]

    async def status(self, words):
        return await until(lambda: next((line for line in self.lines("status") if words in line), None))
