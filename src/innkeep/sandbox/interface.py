"""What the rest of the server may ask of a sandbox back end."""

import asyncio
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:  # Helpers inside sandboxes import this module, and have only the standard library.
    import aiohttp

# What every sandbox looks like from inside.
HOME = "/home/session"
FILES = "/files"
STATE = "/var/lib/agentserver"
CODE = "/app"
DEPENDENCIES = "/venv"
EXTRAS = "/opt/innkeep-kit"  # It holds nothing but files among a program's mounts.
AGENT_PORT = 8088

LogStream = Literal["stdout", "stderr", "status"]
Log = Callable[[LogStream, str], None]
Unknown = Callable[[Collection[str]], Awaitable[Collection[str]]]
"""Picks, from names of volumes and ids of programs, those that the server no longer has."""


class SandboxError(Exception):
    """A sandbox could not be made. The message names the cause and the cure."""


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory_bytes: int
    processes: int
    disk_bytes: int


@dataclass(frozen=True)
class Program:
    """One agent version, built. Nothing in it belongs to a session, so its sandboxes may share it."""

    id: str
    folder: Path
    """Holds `app/` (seen at CODE) and `venv/` (at DEPENDENCIES). A back end may keep what it derives beside them."""
    python: Path
    """The installation prefix of the interpreter that `venv/` was made from, seen at the same path."""
    command: Sequence[str]
    environment: Mapping[str, str]
    limits: Limits
    egress_hosts: Sequence[str] = ()
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Further read-only files and folders, by their path inside."""
    image: str | None = None
    """A container image that runs in place of code, with its own entry point and working folder, and its variables
    beneath `environment`. Then `command` is empty, `python` is the server's own, and `folder` holds what the back
    end's Puller, if it has one, has unpacked."""
    needs_vm: bool = False
    """Each session must have a kernel of its own."""


@dataclass(frozen=True)
class Endpoint:
    """A port on the sandbox's own loopback that the server answers."""

    port: int
    protocol: Callable[[], asyncio.Protocol]
    tls: ssl.SSLContext | None = None


@dataclass(frozen=True)
class StartMode:
    kind: Literal["fork", "cold"]
    reason: str = ""
    """Why sessions start cold."""


SWITCHED_OFF = StartMode("cold", "forking is switched off on this server")
UNTRIED = StartMode("cold", "it has had no successful trial run yet")
IN_PODS = StartMode("cold", "Each session is a pod of its own.")


@dataclass(frozen=True)
class Launch:
    """One start of one session."""

    program: Program
    volume: str
    environment: Mapping[str, str]
    endpoints: Sequence[Endpoint]
    log: Log
    """Called on the event loop, a line at a time."""
    epoch: int | None = None
    """Set when servers share volumes. A sandbox of a lower epoch must be gone, as by `evict`, before this one runs."""
    report: Callable[[StartMode], None] = lambda _: None
    """Told how the program's sessions start, whenever this start finds that out."""


@dataclass(frozen=True)
class Finding:
    """One line of `innkeep doctor`."""

    topic: str
    level: Literal["ok", "degraded", "broken"]
    detail: str


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    is_directory: bool
    modified_time: int


@dataclass(frozen=True)
class Download:
    size: int
    chunks: AsyncIterator[bytes]


class Files(Protocol):
    """A folder that untrusted code also writes to. No path or link leads out of it; failures are Refusals."""

    async def list(self, path: str) -> Sequence[Entry]:
        """One level, sorted by name. The root, "", always exists."""

    def read(self, path: str) -> AbstractAsyncContextManager[Download]: ...

    async def write(self, path: str, chunks: AsyncIterable[bytes]) -> int:
        """Make missing parents and replace the file in one step. If `chunks` raises, nothing changes."""

    async def delete(self, path: str, *, recursive: bool) -> None: ...


class Volume(Protocol):
    """What a session keeps between sandboxes. It is made on first use."""

    @property
    def home(self) -> Files:
        """Seen at HOME and at FILES."""

    @property
    def state(self) -> Files:
        """Seen at STATE."""

    async def used_bytes(self) -> int: ...

    async def destroy(self) -> None:
        """Remove everything. Repeating it is harmless."""


class Sandbox(Protocol):
    @property
    def http(self) -> "aiohttp.ClientSession":
        """A client for the agent's port: no cookies, no time limit, no decompression, and paths for URLs."""

    async def wait(self) -> str:
        """Return, once every process has gone and its output is logged, why: "exited with status 1"."""

    async def stop(self, grace_seconds: float) -> None:
        """Send SIGTERM, kill what is left after the grace, and free everything. Endpoints answer until the end."""


class Volumes(Protocol):
    def volume(self, name: str) -> Volume: ...


class Backend(Volumes, Protocol):
    @property
    def session_folder(self) -> Path | None:
        """Where this host keeps the volumes, if it does. Several servers must then share that folder."""

    async def volumes(self) -> Sequence[str]:
        """The names of all volumes that exist."""

    async def prepare(self, trial: Launch) -> StartMode:
        """Do, once per program, what makes its starts fast. `trial` is a throwaway session that may be run."""

    async def start(self, launch: Launch) -> Sandbox:
        """Return once the agent's command runs, confined. It may not be listening yet."""

    async def evict(self, volume: str, epoch: int) -> None:
        """Return once no sandbox of a lower epoch runs on the volume, even if its server is paused or cut off."""

    async def release(self, program_id: str) -> None:
        """Free what is held for a program that has no sandbox running. A later start still works."""

    async def diagnose(self) -> Sequence[Finding]:
        """What this host can do. With a "broken" finding, no sandbox can start."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Job:
    """A command that a build runs: confined like a session, but with the host's network, to reach package indexes."""

    command: Sequence[str]
    environment: Mapping[str, str]
    read_only: Mapping[str, Path]
    writable: Mapping[str, Path]
    workdir: str
    timeout_seconds: float
    log: Log
    caches: Collection[str] = ()
    """Writable paths that only save time. A runner may start them empty, and drop what is put there."""


class JobRunner(Protocol):
    async def run(self, job: Job) -> int:
        """The exit status. Cancelling or timing out (TimeoutError) kills the job."""
