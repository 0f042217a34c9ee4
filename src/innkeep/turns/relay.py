"""Carries one request into a sandbox and its answer out. The agent believes identity headers, so only ours pass."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiohttp

from innkeep import metrics
from innkeep.errors import BadGateway
from innkeep.sessions.live import CALL_ID_HEADER, LiveSession, Turn
from innkeep.wire import Reply, guarded_chunks

_PASSED_IN = {
    "accept",
    "accept-language",
    "baggage",
    "content-encoding",
    "content-type",
    "last-event-id",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-request-id",
}
_PASSED_OUT = {"cache-control", "etag", "last-modified", "location", "retry-after"}
_PASSED_OUT |= {"content-disposition", "content-encoding", "content-language", "content-type"}
_KEPT_IN = ("x-innkeep-", "x-agent-session-id", "x-platform-error-detail", "x-accel-", "x-sendfile", "x-should-retry")
# An agent's answer is served from the server's own origin, and must not run there.
_INERT = {"content-security-policy": "sandbox; default-src 'none'", "x-content-type-options": "nosniff"}


def headers_for(turn: Turn, from_client: Mapping[str, str]) -> dict[str, str]:
    passed = {name: value for name, value in from_client.items() if name in _PASSED_IN or name.startswith("x-client-")}
    return passed | {"x-agent-user-id": turn.subject.id, CALL_ID_HEADER: turn.call_id, "accept-encoding": "identity"}


@asynccontextmanager
async def exchange(
    live: LiveSession,
    method: str,
    path: str,
    *,
    headers: Mapping[str, str],
    timeout: float,
    params: Mapping[str, str] | list[tuple[str, str]] | None = None,
    body: bytes | None = None,
) -> AsyncIterator[tuple[Reply, AsyncIterable[bytes]]]:
    """The head of the agent's answer, and its body. Leaving early closes the connection, which cancels the turn."""
    limit, guard = aiohttp.ClientTimeout(total=timeout), partial(_failures_named, live, timeout)
    try:
        async with guard():
            answer = await live.request(
                method, path, params=params, data=body, headers=headers, timeout=limit, allow_redirects=False
            )
    except BaseException:
        live.doubted.set()
        raise
    async with answer:
        try:
            yield Reply(answer.status, _headers_from(answer), b""), guarded_chunks(answer.content.readany, guard)
        finally:
            if not answer.content.is_eof():
                live.doubted.set()


def _headers_from(answer: aiohttp.ClientResponse) -> dict[str, str]:
    given = {name.lower(): value for name, value in answer.headers.items() if value.isascii()}
    passed = {
        name: value
        for name, value in given.items()
        if name in _PASSED_OUT or (name.startswith("x-") and not name.startswith(_KEPT_IN))
    }
    # The agent may have acted before it failed, so a client must not repeat the turn by itself.
    return passed | _INERT | ({} if answer.ok else {"x-should-retry": "false"})


@asynccontextmanager
async def _failures_named(live: LiveSession, timeout: float) -> AsyncIterator[None]:
    agent = f"The agent in session {live.session.id}"
    try:
        yield
    except TimeoutError:
        metrics.broken_turns.labels(live.session.agent_name, "turn_timeout").inc()
        raise BadGateway(f"{agent} did not finish within {timeout:g} seconds.", code="turn_timeout") from None
    except (aiohttp.ClientError, OSError):
        metrics.broken_turns.labels(live.session.agent_name, "agent_failed").inc()
        # Let a dying sandbox go first, so that its log is whole and the next turn gets a new one.
        with suppress(TimeoutError):
            await asyncio.wait_for(live.gone.wait(), 2)
        raise BadGateway(
            f"{agent} stopped before it finished. The session's log says why.", code="agent_failed"
        ) from None
