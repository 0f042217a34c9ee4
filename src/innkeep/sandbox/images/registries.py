"""Where an image is, and what may be used to reach it."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from innkeep.sandbox.interface import SandboxError

DOCKER_HUB = "docker.io"
_DOCKER_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    tag: str = "latest"
    digest: str | None = None

    @classmethod
    def parse(cls, name: str) -> "Reference":
        """As Docker reads it: a first part with no dot or port is no host, and a digest outranks a tag."""
        name, _, digest = name.partition("@")
        first, slash, rest = name.partition("/")
        has_host = slash and (first.lower() == "localhost" or "." in first or ":" in first)
        repository, _, tag = (rest if has_host else name).partition(":")
        return cls(_host(first) if has_host else DOCKER_HUB, repository, tag or "latest", digest or None)

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}" + (f"@{self.digest}" if self.digest else f":{self.tag}")

    def may_be_plain(self, listed: Sequence[str]) -> bool:
        """Whether the registry may answer without TLS."""
        host = self.registry.partition(":")[0]
        with suppress(ValueError):
            if ip_address(host).is_loopback:
                return True
        return host == "localhost" or self.registry in map(_host, listed)


Credentials = dict[str, dict[str, str]]


def read_credentials(file: Path | None) -> Credentials:
    """The `auths` of a file that `docker login` or `skopeo login` wrote. No error quotes the file."""
    if file is None:
        return {}
    try:
        entries = json.loads(file.read_bytes())["auths"]
        return {scope: login for scope, entry in entries.items() if (login := _login(entry))}
    except OSError as error:
        raise SandboxError(f"--registry-auth-file {file} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise SandboxError(
            f"--registry-auth-file {file} is not JSON with `auths`. Write it with `skopeo login --authfile`."
        ) from None


def credentials_for(reference: Reference, credentials: Credentials) -> Credentials:
    return {scope: login for scope, login in credentials.items() if _host(scope) == reference.registry}


def _login(entry: dict[str, str]) -> dict[str, str]:
    login = {key: str(entry[key]) for key in ("auth", "identitytoken") if entry.get(key)}
    if "auth" not in login and entry.get("password"):
        login["auth"] = base64.b64encode(f"{entry['username']}:{entry['password']}".encode()).decode()
    return login


def _host(scope: str) -> str:
    host = scope.strip().rpartition("://")[2].partition("/")[0].lower()
    return DOCKER_HUB if host in _DOCKER_HUB_ALIASES else host
