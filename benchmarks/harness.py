"""What benchmarks share: a server, the same agent as a plain process, a lean client, and the table."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import psutil

from innkeep.agents.manifest import read_manifests
from innkeep.client import Client, LocalServer, deployment
from innkeep.quiet import QUIET
from innkeep.settings import MEBIBYTE

AGENTS = Path(__file__).parent / "agents"
BUILD_CACHE = Path.home() / ".cache" / "innkeep" / "benchmarks"
IDLE_SECONDS = 3  # the SDK's server closes an idle connection after 5


@dataclass(frozen=True)
class Row:
    """One line of the table. A benchmark is a module whose `measure()` yields rows."""

    measure: str
    ours: str
    beside: str
    result: str
    target: str = ""


def print_table(rows: Iterable[Row]) -> None:
    print("| Measure | Innkeep | Beside | Result | Target |\n|---|---|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(vars(row).values())} |", flush=True)


class Caller:
    """One kept-alive connection. An SDK's own time would count on both sides of a ratio, and flatter it."""

    def __init__(self, connection: http.client.HTTPConnection, prefix: str = "", **headers: str) -> None:
        self._connection, self._prefix = connection, prefix
        self._used_at = 0.0
        self.port = connection.port
        self._headers = {"content-type": "application/json", **headers}

    def send(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}) -> bytes:
        """`body` is a JSON object, or anything that http.client sends."""
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        if self._connection.sock and time.monotonic() - self._used_at > IDLE_SECONDS:
            self.close()
        self._connection.request(method, self._prefix + path, content, {**self._headers, **headers})
        answer = self._connection.getresponse()
        data, self._used_at = answer.read(), time.monotonic()
        if answer.status >= 300:
            raise RuntimeError(f"{method} {path} gave {answer.status}: {data[:500]!r}")
        return data

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.send(method, path, body))

    def respond(self, body: dict[str, Any], headers: Mapping[str, str] = {}) -> dict[str, Any]:
        """One turn, streamed or not, which must complete."""
        data = self.send("POST", "/responses", body, headers)
        response = json.loads(data.rpartition(b"\ndata:")[2])["response"] if body.get("stream") else json.loads(data)
        if response["status"] != "completed":
            raise RuntimeError(f"The turn is {response['status']}: {response.get('error')}")
        return response

    def close(self) -> None:
        self._connection.close()


class Server(LocalServer):
    def deploy(self, folder: Path) -> str:
        """The agent's name, once it is active."""
        [manifest] = read_manifests(folder, {}, runtime="python_{}_{}".format(*sys.version_info))
        with Client(self.connection) as admin:
            deployment.deploy(admin, manifest)
        return manifest.name

    def caller(self, user: str | None, prefix: str = "") -> Caller:
        """For an end user or, with none, for an admin. Paths are relative to the project's `prefix`."""
        url, given = urlsplit(self.connection.endpoint), self.connection
        headers = {"authorization": f"Bearer {given.delegate_key if user else given.key}"}
        headers |= {"x-ms-user-identity": user} if user else {}
        return Caller(http.client.HTTPSConnection(url.netloc, context=given.tls()), url.path + prefix, **headers)

    def chat(self, agent: str, user: str) -> Caller:
        return self.caller(user, f"/agents/{agent}/endpoint/protocols/openai")

    def metrics(self) -> bytes:
        with Client(replace(self.connection, endpoint=self.connection.origin)) as admin:
            return admin.request("GET", "/metrics").content

    def cpu_seconds(self) -> float:
        """The server's own, without its sandboxes'."""
        return time.clock_gettime(~self.pid << 3 | 2)  # clock_getcpuclockid(3), which Python lacks

    def resident_bytes(self) -> int:
        return psutil.Process(self.pid).memory_info().rss


@contextmanager
def serving(*flags: str) -> Iterator[Server]:
    """A new server with default settings, on a folder that is then deleted."""
    BUILD_CACHE.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="innkeep-benchmark-") as folder,
        Server(Path(folder, "data"), f"--build-cache={BUILD_CACHE}", *flags) as server,
    ):
        yield server


@contextmanager
def plain_process(folder: Path, environment: Mapping[str, str] = {}) -> Iterator[tuple[Caller, int]]:
    """The agent with no platform, run by this interpreter: its caller once it is ready, and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        variables = {"PATH": os.defpath, "HOME": home, "PORT": str(port), **QUIET, **environment}
        process = subprocess.Popen([sys.executable, "main.py"], cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            with closing(Caller(http.client.HTTPConnection("127.0.0.1", port))) as caller:
                while not _is_ready(caller):
                    if process.poll() is not None:
                        log.seek(0)
                        raise RuntimeError(f"The agent exited:\n{log.read().decode()}")
                    time.sleep(0.01)
                yield caller, process.pid
        finally:
            process.kill()
            process.wait()


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def interleaved(*actions: Callable[[], object], rounds: int, warm_up: int = 20) -> list[float]:
    """Each action's median time. They take turns, so that other load on the machine slows all alike."""
    times = [[seconds(action) for action in actions] for _ in range(warm_up + rounds)]
    return [median(column) for column in zip(*times[warm_up:], strict=True)]


def ms(duration: float) -> str:
    return f"{duration * 1000:.1f} ms" if duration < 0.1 else f"{duration * 1000:,.0f} ms"


def mib(size: float) -> str:
    return f"{size / MEBIBYTE:.1f} MiB"


def _is_ready(caller: Caller) -> bool:
    with suppress(OSError):
        caller.send("GET", "/readiness")
        return True
    caller.close()
    return False
