"""Puts every failure into Foundry's error shape."""

import errno

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from innkeep.api.routing import JsonResponse
from innkeep.api.unserved import explain_unrouted
from innkeep.errors import Invalid, OutOfSpace, Refusal, Temporary, Unauthenticated

EXPECTED = (Refusal, HTTPException, ClientDisconnect)


def install(app: FastAPI) -> None:
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, answer)


async def answer(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(request, error)
    request.scope["refusal"] = refusal  # for the audit trail
    request.scope["error_code"] = refusal.code  # for the request's line in the log
    # The OpenAI client repeats even a POST after a 409 or a 5xx, unless it is told not to.
    headers = {"x-should-retry": "true" if isinstance(refusal, Temporary) else "false", **refusal.headers}
    if isinstance(refusal, Unauthenticated):
        headers["www-authenticate"] = "Bearer"
    return JsonResponse(refusal.to_wire(), refusal.status, headers)


def _as_refusal(request: Request, error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case HTTPException(status_code=404 | 405):
            return explain_unrouted(request, wrong_method=error.status_code == 405)
        case HTTPException():
            return Invalid(f"The request is malformed: {error.detail}")
        case ClientDisconnect():
            return Invalid("The connection closed before the request's body was complete.")
        case OSError(errno=errno.ENOSPC):
            return OutOfSpace("The server's disk is full. Nothing was stored.")
    failure = Refusal("The server failed. Its log says where.", code="server_error")
    failure.status = 500
    return failure
