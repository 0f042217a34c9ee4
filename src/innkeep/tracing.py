"""W3C trace context. The server makes no spans: it hands a request's context to the agent and the model."""

import re
from collections.abc import Mapping
from contextvars import ContextVar

_PARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

current: ContextVar[str | None] = ContextVar("traceparent", default=None)
"""The `traceparent` of the request being served."""


def parent_in(headers: Mapping[str, str]) -> str | None:
    """A malformed one counts as absent, as the standard says."""
    given = headers.get("traceparent", "")
    return given if _PARENT.fullmatch(given) else None


def trace_id(parent: str | None) -> str | None:
    return parent and parent.split("-")[1]


def headers() -> dict[str, str]:
    """For a call made on behalf of the request being served."""
    return {"traceparent": parent} if (parent := current.get()) else {}
