"""Logs and counts each request by its route's template: a path or a query may hold a user's text."""

import logging
import time
from collections.abc import Awaitable
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from innkeep import metrics, tracing
from innkeep.sessions.live import CALL_ID_HEADER, LiveSession

logger = logging.getLogger("innkeep.requests")

CLIENT_LEFT = 499
_POLLED = ("/healthz", "/metrics")


class Observed:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), CLIENT_LEFT
        live: LiveSession | None = scope["state"].get("sandbox")
        tracing.current.set(parent := _traceparent(Headers(scope=scope), live))

        def noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            # Both lead back to the scope. As a cycle, it would hold the body and the connection's TLS buffers until
            # the next full collection.
            scope["call"] = scope["refusal"] = None
            seconds, source = time.perf_counter() - began, "sandbox" if live else "caller"
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "unrouted")
            metrics.record_request(source, method, route, status, seconds)
            level = logging.DEBUG if (live or route in _POLLED) and status < 500 else logging.INFO
            if logger.isEnabledFor(level):
                facts = {"source": source, "method": method, "route": route, "status": status}
                known = {"error": scope.get("error_code"), "trace_id": tracing.trace_id(parent)}
                known = {name: value for name, value in known.items() if value}
                logger.log(level, "request", extra={**facts, "ms": round(seconds * 1000, 1), **known})


def _traceparent(headers: Headers, live: LiveSession | None) -> str | None:
    """An agent that traces nothing sends none, and its calls then belong to its turn's trace."""
    if (given := tracing.parent_in(headers)) or live is None:
        return given
    turn = live.turn_for(headers.get(CALL_ID_HEADER))
    return turn.traceparent if turn else None
