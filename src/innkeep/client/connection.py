"""Where a server is, and what proves who we are."""

import json
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from innkeep.settings import PROJECT_PATH, SERVER_FILE

CA_FILE = "ca.pem"


class ClientError(OSError):
    """A call failed. The message names the cause and the cure; `status` is set if the server refused it."""

    def __init__(self, message: str, *, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


@dataclass(frozen=True)
class Connection:
    endpoint: str
    key: str = field(repr=False)
    delegate_key: str | None = field(default=None, repr=False)
    """Used in place of `key` when acting for an end user."""
    ca: Path | None = None

    @classmethod
    def remote(cls, endpoint: str, key: str, ca: Path | None = None) -> Self:
        """`endpoint` is the project endpoint, or only the server's address."""
        endpoint, key = endpoint.strip().rstrip("/"), key.strip()
        try:
            url = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
            usable = url.scheme == "https" and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ClientError(f"The endpoint {endpoint!r} is not an https address such as https://host:8443.")
        if not (key and key.isascii() and key.isprintable()):
            raise ClientError("The key is empty or has stray characters. Paste it as `innkeep keys create` printed it.")
        return cls(f"https://{url.netloc}{url.path or PROJECT_PATH}", key, ca=ca)

    @classmethod
    def local(cls, data: Path) -> Self:
        """The server that runs on the data folder, with the keys that it left there."""
        try:
            server = json.loads((data / SERVER_FILE).read_bytes())
            return cls(server["endpoint"], server["admin_key"], server["delegate_key"], (data / CA_FILE).absolute())
        except PermissionError:
            raise ClientError(f"{data} is another user's. Run as that user, or give --endpoint and --key.") from None
        except (OSError, ValueError, KeyError):
            raise ClientError(
                f"No server is running on {data}. Start one with `innkeep serve --data {data}`, "
                "or name another with --data, or with --endpoint and --key."
            ) from None

    @property
    def origin(self) -> str:
        return f"https://{urlsplit(self.endpoint).netloc}"

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.endpoint).hostname in ("localhost", "127.0.0.1", "::1")

    def tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise ClientError(f"{self.ca} is not a PEM certificate file ({error}). Give the server's ca.pem.") from None
