"""A small, synchronous client of the HTTP API."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx

from innkeep.client.connection import ClientError, Connection

Json = dict[str, Any]

_USER_HEADER = "x-ms-user-identity"
_PAGE_SIZE = 100


def route(template: str, *names: object) -> str:
    """Fill the template's `{}` so that no name can change which route it is."""
    if any(name == "" for name in names):
        raise ClientError("A name or id is empty. Give one.")
    return template.format(*(quote(str(name), safe="", errors="replace").replace(".", "%2E") for name in names))


def session_route(agent: str, session: str) -> str:
    return route("/agents/{}/endpoint/sessions/{}", agent, session)


def openai_route(agent: str) -> str:
    return route("/agents/{}/endpoint/protocols/openai", agent)


class Client:
    """Paths are relative to the project endpoint, and options are httpx's. Every failure is a ClientError."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._headers = {"authorization": f"Bearer {connection.key}".encode()}
        self._http = httpx.Client(
            verify=connection.tls(),
            timeout=httpx.Timeout(None, connect=15),  # the server limits how long a turn takes
            trust_env=not connection.is_loopback,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def as_user(self, user: str) -> Self:
        """A view that acts for an end user. It shares this client's connections."""
        if not (user and user.isprintable() and user == user.strip()):
            raise ClientError(f"{user!r} is not a user's id. Use 1 to 256 letters, digits and ._:-@")
        key = self.connection.delegate_key or self.connection.key
        view = copy.copy(self)
        view._headers = {"authorization": f"Bearer {key}".encode(), _USER_HEADER: user.encode()}
        return view

    def is_up(self) -> bool:
        try:
            return self._http.get(f"{self.connection.origin}/healthz", timeout=15).is_success
        except httpx.TransportError:
            return False

    @contextmanager
    def stream(self, method: str, path: str, *, any_status: bool = False, **options: Any) -> Iterator[httpx.Response]:
        given = {name: value for name, value in options.pop("params", {}).items() if value is not None}
        options |= {"params": {"api-version": "v1", **given}, "headers": self._headers | options.get("headers", {})}
        try:
            with self._http.stream(method, self.connection.endpoint + path, **options) as response:
                if not (response.is_success or any_status):
                    raise refusal_in(response)
                yield response
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise self._unreachable(error) from error

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self.stream(method, path, **options) as response:
            response.read()
            return response

    def call(self, method: str, path: str, **options: Any) -> Json:
        try:
            answer: Json = self.request(method, path, **options).json()
        except json.JSONDecodeError:
            raise ClientError(f"{self.connection.endpoint} did not answer with JSON. Check the endpoint.") from None
        return answer

    def items(self, path: str, /, **params: Any) -> Iterator[Json]:
        """Everything in a listing, across its pages."""
        while True:
            page = self.call("GET", path, params={"limit": _PAGE_SIZE, **params})
            yield from page.get("data") or page.get("entries") or ()
            if not page.get("has_more"):
                return
            params["after"] = page["last_id"]

    def events(self, method: str, path: str, **options: Any) -> Iterator[Json]:
        """The JSON data of each server-sent event."""
        with self.stream(method, path, **options) as response:
            # Not iter_lines(), which also splits at U+2028 and the like inside a user's text.
            unfinished = bytearray()
            for chunk in response.iter_bytes():
                unfinished += chunk
                if b"\n" in chunk:
                    *lines, unfinished = unfinished.split(b"\n")
                    data = (line[5:].strip() for line in lines if line.startswith(b"data:"))
                    yield from (json.loads(each) for each in data if each.startswith(b"{"))

    def _unreachable(self, error: Exception) -> ClientError:
        origin = self.connection.origin
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return ClientError(f"The certificate of {origin} is not trusted ({error}). Give its ca.pem as --ca.")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.InvalidURL):
            return ClientError(f"{origin} cannot be reached ({error}). Check the address, and that the server runs.")
        return ClientError(f"The connection to {origin} broke ({error}). The server's log may say why.")


def refusal_in(response: httpx.Response) -> ClientError:
    response.read()
    try:
        error = response.json()["error"]
        message, code = error["message"], error.get("code")
    except (ValueError, KeyError, TypeError):
        message, code = f"{response.status_code} {response.reason_phrase}: {response.text[:2000]}", None
    return ClientError(message, status=response.status_code, code=code)
