"""The two applications. A sandbox's listener serves only the second, so no caller's route exists for it."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi_offline import FastAPIOffline

from innkeep.api import inference, memory, openapi, refusals, workflows
from innkeep.api.auditing import Auditing
from innkeep.api.dispatch import Dispatch
from innkeep.api.platform import calls as platform_calls
from innkeep.api.platform import state, storage, token
from innkeep.api.public import (
    agents,
    audit,
    calls,
    console,
    conversations,
    files,
    invocations,
    operations,
    responses,
    sessions,
    users,
    versions,
)
from innkeep.api.routing import JsonResponse
from innkeep.services import Services
from innkeep.settings import PROJECT_PATH

OPENAI_BASES = {
    "/openai/v1": True,
    "/agents/{agent}/endpoint/protocols/openai": True,
    "/agents/{agent}/endpoint/protocols/openai/v1": False,  # from an older page of Foundry's, so left out of /docs
}
# Spans would carry paths and queries, which hold users' text.
_OPTIONS: dict[str, Any] = {"redirect_slashes": False, "telemetry": {"tracing": False, "metrics": False, "logs": False}}


def public_app(services: Services) -> FastAPI:
    app = FastAPIOffline(
        title="Innkeep", version=version("innkeep"), redoc_url=None, static_url="/docs/static", **_OPTIONS
    )
    app.get("/healthz", tags=["Server"])(health)
    for base, documented in OPENAI_BASES.items():
        _include(app, [responses.router, conversations.router], base, documented=documented)
    _include(app, [invocations.router, sessions.router, files.router, versions.router, agents.router, inference.router])
    _include(app, [memory.router, memory.stores_router])
    _include(app, [calls.router, workflows.router, workflows.callers_router])
    _include(app, [operations.router, users.router, audit.router, console.router])
    console.mount(app)
    app.include_router(operations.root_router)
    openapi.complete(app)
    return _finished(app, services)


def platform_app(services: Services) -> FastAPI:
    app = FastAPI(openapi_url=None, **_OPTIONS)
    _include(app, [storage.router, state.router])
    for base in OPENAI_BASES:
        _include(app, [platform_calls.responses_router], base)
    _include(app, [inference.router, platform_calls.router, workflows.router, memory.router])
    app.include_router(token.router)
    return _finished(app, services)


async def health() -> Response:
    """Answers once the server takes requests. It needs no key."""
    return JsonResponse({"status": "ok"})


def _include(app: FastAPI, routers: Iterable[APIRouter], base: str = "", *, documented: bool = True) -> None:
    for router in routers:
        app.include_router(router, prefix=PROJECT_PATH + base, include_in_schema=documented)


def _finished(app: FastAPI, services: Services) -> FastAPI:
    app.state.services = services
    refusals.install(app)
    app.add_middleware(Dispatch, routes=app.routes)
    app.add_middleware(Auditing)
    return app
