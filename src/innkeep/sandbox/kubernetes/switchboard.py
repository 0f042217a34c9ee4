"""Takes pods' calls. A pod knows the server by its certificate, and is known by a one-time token."""

import asyncio
import secrets
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from innkeep.certificates import self_signed
from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.kubernetes.keeper import PROTOCOL, TOKEN_BYTES
from innkeep.sandbox.kubernetes.keeper.tunnel import Tunnel

_GREETING_SECONDS = 10


class Switchboard:
    def __init__(self, host: str, port: int, scratch: Path) -> None:
        self._expected: dict[bytes, asyncio.Future[Tunnel]] = {}
        key, self._certificate = self_signed("Innkeep server")
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.minimum_version = ssl.TLSVersion.TLSv1_3
        (bundle := scratch / "switchboard.pem").write_text(key + self._certificate)
        self._tls.load_cert_chain(bundle)
        bundle.unlink()
        self.host, self._socket = host, listen(host, port)

    async def start(self) -> None:
        self._server = await asyncio.start_server(
            self._answer, sock=self._socket, ssl=self._tls, ssl_handshake_timeout=_GREETING_SECONDS, backlog=2048
        )

    def close(self) -> None:
        self._server.close()

    @contextmanager
    def expect(self) -> Iterator[tuple[dict[str, str], asyncio.Future[Tunnel]]]:
        """The variables with which one pod can call, and its call. The token is spent before any agent runs."""
        token = secrets.token_hex(TOKEN_BYTES // 2)
        call = self._expected[token.encode()] = asyncio.get_running_loop().create_future()
        address = f"{self.host}:{self._socket.getsockname()[1]}"
        try:
            yield {"INNKEEP_SERVER": address, "INNKEEP_CERTIFICATE": self._certificate, "INNKEEP_TOKEN": token}, call
        except BaseException:
            if call.done() and not call.exception():
                call.result().close()
            raise
        finally:
            self._expected.pop(token.encode(), None)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            greeting = await asyncio.wait_for(reader.readexactly(TOKEN_BYTES + 1), _GREETING_SECONDS)
            if call := self._expected.pop(greeting[:-1], None):
                if greeting[-1] == PROTOCOL:
                    call.set_result(Tunnel(reader, writer, dialled=False))
                    return
                call.set_exception(SandboxError("--kubernetes-image is of another release. Name the server's image."))
        writer.transport.abort()


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SandboxError(
            f"Cannot listen for pods on {host}:{port}: {error.strerror}. "
            "Choose another --kubernetes-address or --kubernetes-port."
        ) from None


def address_towards(url: str) -> str:
    """This host's address on the way to the API server. Nothing is sent."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(urlsplit(url).hostname, 443, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as route:
            route.connect(target)
            return str(route.getsockname()[0])
    except OSError as error:
        raise SandboxError(f"There is no route to Kubernetes at {url}: {error.strerror}.") from None
