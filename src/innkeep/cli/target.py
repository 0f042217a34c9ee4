"""The options that tell a client command which server to call."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from innkeep.client import Client, ClientError, Connection
from innkeep.client.connection import CA_FILE
from innkeep.settings import DEFAULT_DATA


@Parameter(name="*", group="Connection")
@dataclass(frozen=True, kw_only=True)
class Target:
    data: Path | None = None
    """The data folder of a server on this machine, which needs no key. Default: INNKEEP_DATA, else .innkeep."""
    endpoint: str | None = None
    """The address of any server. Default: INNKEEP_ENDPOINT."""
    key: str | None = None
    """An API key or a token. Prefer INNKEEP_KEY, since other users can read a command line."""
    ca: Path | None = None
    """The certificates to trust, such as the server's ca.pem. Default: INNKEEP_CA, else the system's."""

    def connection(self) -> Connection:
        """A flag beats a variable, and the keys in a data folder go only to that folder's server."""
        variable = os.environ.get
        endpoint = self.endpoint or (None if self.data else variable("INNKEEP_ENDPOINT"))
        if endpoint:
            if not (key := self.key or variable("INNKEEP_KEY")):
                raise ClientError(f"{endpoint} needs a key. Set INNKEEP_KEY to one from `innkeep keys create`.")
            ca = self.ca or (self.data and self.data / CA_FILE) or variable("INNKEEP_CA")
            return Connection.remote(endpoint, key, Path(ca) if ca else None)
        local = Connection.local(self.data or Path(variable("INNKEEP_DATA") or DEFAULT_DATA))
        key = self.key or (None if variable("INNKEEP_ENDPOINT") else variable("INNKEEP_KEY"))
        return Connection.remote(local.endpoint, key, local.ca) if key else local

    @contextmanager
    def client(self, user: str | None = None) -> Iterator[Client]:
        with Client(self.connection()) as client:
            yield client if user is None else client.as_user(user)


DEFAULT_TARGET = Target()
