"""A sandbox's only way out: an HTTP proxy that reaches the hosts its version lists, and nothing else."""

import asyncio
import re
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from innkeep.sandbox.interface import Endpoint, Log

PORT = 3128
_SETTINGS = {
    "HTTP_PROXY": f"http://127.0.0.1:{PORT}",
    "HTTPS_PROXY": f"http://127.0.0.1:{PORT}",
    "NO_PROXY": "localhost,127.0.0.1",
}
# curl reads only the lower-case http_proxy, and other tools only upper case.
ENVIRONMENT = _SETTINGS | {name.lower(): value for name, value in _SETTINGS.items()}

_WAIT_SECONDS = 30
_ADDRESS_SECONDS = 10
_CHUNK_BYTES = 64 * 1024
_REFUSALS_LOGGED = 100
_FOR_THE_PROXY = re.compile(r"(host|connection|keep-alive|proxy-[a-z-]+)\s*:", re.IGNORECASE)
_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_AZURE_HOST_AGENT = ip_address("168.63.129.16")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if embedded := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(embedded)
        return address in _GLOBAL_IPV6 and address.is_global
    return address.is_global and not address.is_multicast and address != _AZURE_HOST_AGENT


def is_listed(host: str, port: int, patterns: Sequence[str]) -> bool:
    """A pattern is a name or an address, with or without a port; "*.example.com" covers the names below that one."""
    host = host.lower().removesuffix(".")
    spellings = [host, f"[{host}]", f"[{host}]:{port}"] if ":" in host else [host, f"{host}:{port}"]
    return any(
        spelling.endswith(pattern[1:]) if pattern.startswith("*.") else spelling == pattern
        for pattern in (pattern.strip().lower().removesuffix(".") for pattern in patterns)
        for spelling in spellings
    )


def may_connect(host: str, address: str, port: int, private_hosts: Sequence[str]) -> bool:
    """Whether `address`, which `host` resolved to, is public or listed by the operator: by name, address or range."""
    parsed = ip_address(address)
    for entry in private_hosts:
        with suppress(ValueError):
            if parsed in ip_network(entry.strip(), strict=False):
                return True
    return is_public(parsed) or any(is_listed(name, port, private_hosts) for name in (host, address))


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class _Request:
    host: str
    port: int
    head: bytes | None
    """What to send first, or None for a tunnel."""

    @classmethod
    def parse(cls, head: bytes) -> "_Request":
        first, *headers = head.decode("latin-1").split("\r\n")[:-2]
        method, target, version = first.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if not re.fullmatch(r"[\w.:-]{1,254}", host := url.hostname or "", re.ASCII):
            raise ValueError("no host")
        if method == "CONNECT":
            return cls(host, url.port or 443, None)
        if url.scheme != "http":
            raise ValueError("not http")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        # One request to a connection, since the next might be for another host.
        lines = [f"{method} {path} {version}", f"Host: {url.netloc.rpartition('@')[2]}", "Connection: close"]
        lines += [header for header in headers if not _FOR_THE_PROXY.match(header)]
        return cls(host, url.port or 80, "\r\n".join([*lines, "", ""]).encode("latin-1"))


class EgressProxy:
    """One sandbox's proxy. It connects to the very address that it checked, so a name cannot change in between."""

    def __init__(self, hosts: Sequence[str], private_hosts: Sequence[str], log: Log) -> None:
        self._hosts = hosts
        self._private_hosts = private_hosts
        self._log = log
        self._logged: set[str] = set()
        self._clients: set[asyncio.Task[None]] = set()
        self.endpoint = Endpoint(PORT, lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._accept))

    def close(self) -> None:
        for client in self._clients:
            client.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(client := asyncio.create_task(self._serve(reader, writer)))
        client.add_done_callback(self._clients.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            try:
                request = await _read_request(reader)
                upstream_reader, upstream_writer = await self._connect(request.host, request.port)
            except _Refused as refusal:
                self._refuse(writer, refusal)
                return
            with closing(upstream_writer):
                if request.head is None:
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    upstream_writer.write(request.head)
                sending = asyncio.create_task(_relay(reader, upstream_writer))
                try:
                    await _relay(upstream_reader, writer)
                finally:
                    sending.cancel()

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        # Before any lookup: a name alone can carry data out.
        if not is_listed(host, port, self._hosts):
            raise _Refused(
                HTTPStatus.FORBIDDEN,
                f"A connection to {host}:{port} was refused: the version does not list that host. "
                f"Add {host} to the version's egress_hosts metadata.",
            )
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise _Refused(HTTPStatus.BAD_GATEWAY, f"The name {host} does not resolve. Check its spelling.") from None
        addresses = [str(entry[4][0]) for entry in found]
        if not (allowed := [address for address in addresses if may_connect(host, address, port, self._private_hosts)]):
            raise _Refused(
                HTTPStatus.FORBIDDEN,
                f"A connection to {host}:{port} was refused: its address is not public. "
                f"The server's operator can allow it with --egress-private-hosts {host}.",
            )
        for address in allowed:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), _ADDRESS_SECONDS)
        raise _Refused(HTTPStatus.BAD_GATEWAY, f"{host}:{port} did not accept a connection. Check that it is running.")

    def _refuse(self, writer: asyncio.StreamWriter, refusal: _Refused) -> None:
        message, status = str(refusal), refusal.status
        if message not in self._logged and len(self._logged) < _REFUSALS_LOGGED:
            self._logged.add(message)
            self._log("status", message)
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\nConnection: close"
        writer.write(f"{head}\r\nContent-Length: {len(message)}\r\n\r\n{message}".encode())


async def _read_request(reader: asyncio.StreamReader) -> _Request:
    try:
        return _Request.parse(await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _WAIT_SECONDS))
    except (ValueError, asyncio.LimitOverrunError):
        raise _Refused(
            HTTPStatus.BAD_REQUEST, "The proxy got a malformed request. Send CONNECT host:port, or a whole http:// URL."
        ) from None


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except (OSError, RuntimeError):  # uvloop raises the latter for a transport that has closed.
        writer.close()
