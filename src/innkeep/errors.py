"""Refusals. Each carries what Foundry's error shape needs, and a message that names the cause and the cure."""

from collections.abc import Mapping
from typing import Any, Self

from innkeep.grounds import Grounds


class Refusal(Exception):
    status = 400
    code = "invalid_request"
    grounds: Grounds | None = None

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.param = param
        self.headers = dict(headers or {})
        self.details = details

    def because(self, grounds: Grounds) -> Self:
        """Tell the audit trail what the asker is not told. It never records the message, which may quote a user."""
        self.grounds = grounds
        return self

    def to_wire(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error: dict[str, Any] = {"code": self.code, "message": self.message, "param": self.param, "type": kind}
        if self.details:
            error["details"] = [{"code": self.code, "message": self.message, **self.details}]
        return {"error": error}


class Invalid(Refusal):
    """The request is malformed, or asks for something that cannot be honoured."""


class Unauthenticated(Refusal):
    status, code = 401, "unauthorized"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class NotFound(Refusal):
    """Missing, or someone else's: the two are indistinguishable on purpose."""

    status, code = 404, "not_found"


class Conflict(Refusal):
    status, code = 409, "conflict"


class PreconditionFailed(Refusal):
    status, code = 412, "precondition_failed"


class TooLarge(Refusal):
    status, code = 413, "payload_too_large"


class NotReady(Refusal):
    status, code = 424, "session_not_ready"


class NotServed(Refusal):
    """A part of Foundry's API that Innkeep does not have."""

    status, code = 501, "not_served"


class BadGateway(Refusal):
    """An agent or the upstream model failed."""

    status, code = 502, "bad_gateway"


class OutOfSpace(Refusal):
    status, code = 507, "insufficient_storage"


class Temporary(Refusal):
    """Nothing was done, and the same request may succeed later."""

    def __init__(self, message: str, *, code: str | None = None, retry_after: int = 1) -> None:
        super().__init__(message, code=code, headers={"retry-after": str(retry_after)})


class Busy(Temporary):
    status, code = 429, "rate_limit_exceeded"


class Unavailable(Temporary):
    status, code = 503, "service_unavailable"
