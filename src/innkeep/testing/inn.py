"""A real server, as a test drives it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from innkeep.agents.manifest import read_manifests
from innkeep.client import Client, LocalServer
from innkeep.client.deployment import deploy
from innkeep.db import Database
from innkeep.identity import Role, keys
from innkeep.testing.guest import Guest
from innkeep.testing.model import ScriptedModel

DEFAULT_APP = "app"


class Inn:
    """`flags` are those of `innkeep serve`. It starts with two callers: `admin`, and the middle tier `app`."""

    def __init__(self, folder: Path, *flags: str, build_cache: Path, environment: Mapping[str, str] = {}) -> None:
        self.data, self.log = folder / "data", folder / "server.log"
        self.ca = self.data / "ca.pem"
        self._cleanup = ExitStack()
        self.model = self._cleanup.enter_context(ScriptedModel())
        # A developer's own settings must not reach a test server, least of all their model key or database.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INNKEEP_")}
        defaults = {"INNKEEP_MODEL_URL": self.model.url, "INNKEEP_BUILD_CACHE": str(build_cache)}
        self._flags, self._environment = flags, {**inherited, **defaults, **environment}
        self._port = 0
        self._keys: dict[tuple[str, tuple[str, ...]], str] = {}
        self._guests: dict[tuple[str, str | None], Guest] = {}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        self.stop()

    def start(self) -> None:
        """A server that is started again keeps its port, so clients keep working."""
        self.server = LocalServer(self.data, *self._flags, port=self._port, environment=self._environment, log=self.log)
        self.server.start()
        self.url = self.server.connection.endpoint
        self._port = urlsplit(self.url).port or 0

    def stop(self) -> None:
        self.server.stop()

    def restart(self, *flags: str) -> None:
        """With these flags, if any are given, in place of the earlier ones."""
        self.stop()
        self._flags = flags or self._flags
        self.start()

    @property
    def admin(self) -> Guest:
        return self.caller("admin", "admin")

    @property
    def app(self) -> Guest:
        """The middle tier, naming no user."""
        return self.caller(DEFAULT_APP, "delegate")

    def caller(self, name: str, *roles: str) -> Guest:
        """A caller acting as itself. With no roles it has `invoke`."""
        return self.bearer(self._key(name, roles or ("invoke",)), None)

    def user(self, name: str, *, of: str = DEFAULT_APP) -> Guest:
        """An end user of the middle tier `of`."""
        return self.bearer(self._key(of, ("delegate",)), name)

    def deploy(
        self, folder: Path | str, name: str | None = None, *, metadata: Mapping[str, str] = {}, **definition: Any
    ) -> str:
        """Deploy as `innkeep deploy` would, and return the agent's name. An unchanged agent is not built again.

        `metadata` and `definition` are laid over what the folder declares.
        """
        manifests = read_manifests(Path(folder), os.environ, name=name)
        with Client(self.server.connection) as client:
            for manifest in manifests:
                changes = {"metadata": metadata, "definition": definition}
                merged = {key: {**manifest.request.get(key, {}), **laid} for key, laid in changes.items()}
                deploy(client, replace(manifest, request=manifest.request | merged))
        return manifests[0].name

    def make_idle(self, agent: str, session: str) -> None:
        """Do now what the idle timeout would: stop the sandbox and keep the files."""
        self.admin.project.agents.stop_session(agent, session)

    def session_log(self, agent: str, session: str) -> str:
        with Client(self.server.connection) as client:
            path = f"/agents/{agent}/sessions/{session}:logstream"
            return "\n".join(line["message"] for line in client.events("GET", path, params={"follow": False}))

    @property
    def trust(self) -> dict[str, str]:
        """The variables with which clients that a test makes itself trust this server."""
        return {"SSL_CERT_FILE": str(self.ca), "REQUESTS_CA_BUNDLE": str(self.ca)}

    @contextmanager
    def database(self) -> Iterator[Database]:
        with Database(self.data) as database:
            yield database

    def _key(self, name: str, roles: tuple[str, ...]) -> str:
        if (name, roles) not in self._keys:
            with self.database() as database:
                self._keys[name, roles] = database.write_now(keys.create, name, [Role(role) for role in roles])
        return self._keys[name, roles]

    def bearer(self, key: str, user: str | None = None) -> Guest:
        """Whoever holds this key or token."""
        if (key, user) not in self._guests:
            self._guests[key, user] = Guest(self.url, self.ca, key, user, self._cleanup)
        return self._guests[key, user]
