"""`innkeep serve` as a child process."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from innkeep.client.api import Client
from innkeep.client.connection import ClientError, Connection

START_SECONDS = 180
STOP_SECONDS = 60
_POLL_SECONDS = 0.05
_LOG_TAIL_BYTES = 4000


class LocalServer:
    """Runs from `start` to `stop`, or for a `with` block. `flags` are those of `innkeep serve`."""

    connection: Connection

    def __init__(
        self,
        data: Path,
        *flags: str,
        port: int = 0,
        environment: Mapping[str, str] | None = None,
        log: Path | None = None,
    ) -> None:
        self.data = data
        # -P keeps the current folder, often an agent's, from shadowing the server's imports.
        self._command = [sys.executable, "-P", "-m", "innkeep", "serve", f"--data={data}", f"--port={port}", *flags]
        self._environment, self._log_path = environment, log
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once the server answers."""
        # A server.json that is there already is another server's, or was left by a crash.
        earlier = self._advertised()
        self._log = self._log_path.open("a+b") if self._log_path else tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            self._command, env=self._environment, stdin=subprocess.DEVNULL, stdout=self._log, stderr=subprocess.STDOUT
        )
        try:
            self.connection = self._wait_until_up(earlier)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
        finally:
            process.kill()
            process.wait()
            self._log.close()

    def kill(self) -> None:
        """End it as a crash would."""
        self._started().kill()
        self.stop()

    @property
    def pid(self) -> int:
        return self._started().pid

    def require_running(self) -> None:
        if (status := self._started().poll()) is not None:
            raise ClientError(f"The server exited with status {status}:\n{self._log_tail()}")

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise ClientError("The server has not been started.")
        return self._process

    def _wait_until_up(self, earlier: Connection | None) -> Connection:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.require_running()
            if (connection := self._advertised()) and connection != earlier:
                with Client(connection) as client:
                    if client.is_up():
                        return connection
            time.sleep(_POLL_SECONDS)
        raise ClientError(f"The server did not answer within {START_SECONDS} seconds:\n{self._log_tail()}")

    def _advertised(self) -> Connection | None:
        with suppress(ClientError):
            return Connection.local(self.data)
        return None

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, 2) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace").strip()
