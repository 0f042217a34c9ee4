"""The one account at an OpenAI-compatible service that all users share. Its key goes nowhere else."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from pydantic_core import from_json, to_json

from innkeep import metrics, tracing
from innkeep.errors import BadGateway, Invalid
from innkeep.settings import Settings
from innkeep.wire import EVENT_STREAM, Json, Reply, event_frames, guarded_chunks, read_whole

_KEPT_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._url, self._key, self._timeout = settings.model_url, settings.model_key, settings.model_timeout
        self._http = aiohttp.ClientSession(
            headers={"content-type": "application/json"}
            | ({"authorization": f"Bearer {self._key}"} if self._key else {}),
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=min(30, self._timeout), sock_read=self._timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=True,
        )
        self._waits: set[asyncio.Timeout] = set()
        self._broken_off = False

    def require_configured(self) -> str:
        if not self._url:
            raise Invalid(
                "No model is configured. Start the server with --model-url, and INNKEEP_MODEL_KEY if it needs a key.",
                code="model_not_configured",
            )
        return self._url.rstrip("/")

    @asynccontextmanager
    async def open(self, method: str, path: str, body: Json | None = None) -> AsyncIterator[Reply]:
        """The upstream's answer, whatever its status. A stream comes as whole events."""
        url, data = f"{self.require_configured()}/{path}", None if body is None else to_json(body)
        async with self._failures_named():
            answer = await self._http.request(method, url, data=data, headers=tracing.headers(), allow_redirects=False)
        metrics.model_requests.labels(answer.status).inc()
        async with answer:
            if answer.status in (401, 403):
                # Such an answer often quotes the key, and is not the caller's fault.
                raise BadGateway(
                    f"The upstream model refused the server's key with status {answer.status}. "
                    "The operator should check INNKEEP_MODEL_KEY.",
                    code="upstream_unauthorized",
                )
            headers = {name: answer.headers[name] for name in _KEPT_HEADERS if name in answer.headers}
            if answer.ok and answer.content_type == EVENT_STREAM:
                yield Reply(answer.status, headers, event_frames(self._chunks(answer)))
            else:
                whole = await read_whole(self._chunks(answer))
                if self._key and not answer.ok:
                    whole = whole.replace(self._key.encode(), b"[key]")
                yield Reply(answer.status, headers, whole)

    async def ask(self, path: str, body: Json) -> Json:
        """One whole, successful answer, for the server's own use."""
        async with self.open("POST", path, body) as reply:
            if reply.status != 200 or not isinstance(reply.body, bytes):
                raise BadGateway(
                    f"The upstream model answered {path} with status {reply.status}.", code="upstream_error"
                )
            return parse_answer(reply.body)

    def break_off(self) -> None:
        """Fail every call, now and from now on."""
        self._broken_off = True
        for wait in self._waits:
            wait.reschedule(0)

    async def close(self) -> None:
        await self._http.close()

    def _chunks(self, answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        return guarded_chunks(answer.content.readany, self._failures_named)

    @asynccontextmanager
    async def _failures_named(self) -> AsyncIterator[None]:
        wait = asyncio.timeout(0 if self._broken_off else None)
        try:
            async with wait:
                self._waits.add(wait)
                yield
        except (TimeoutError, aiohttp.ClientError) as error:
            failure = self._failure(error)
            metrics.model_failures.labels(failure.code).inc()
            raise failure from None
        finally:
            self._waits.discard(wait)

    def _failure(self, error: Exception) -> BadGateway:
        if self._broken_off:
            return BadGateway("The server shut down before the model had answered. Try again.", code="shutting_down")
        if isinstance(error, TimeoutError):
            message = f"The upstream model was silent for {self._timeout:g} seconds (--model-timeout)."
            return BadGateway(message, code="upstream_timeout")
        message = f"The connection to the upstream model failed ({type(error).__name__}). Check --model-url."
        return BadGateway(message, code="upstream_unreachable")


def parse_answer(body: bytes) -> Json:
    try:
        answer = from_json(body)
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        raise BadGateway("The upstream model's answer is not a JSON object. Check --model-url.", code="upstream_error")
    return answer
