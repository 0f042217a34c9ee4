"""Serves the console. It has no cookie, so another site's request to this server carries no authority."""

from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

import innkeep.console
from innkeep.api.routing import ADMIN_ONLY, Call, JsonResponse, Router

# Trusted Types make the browser refuse any string that a script would turn into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}

router = Router("Console", "/console")
open_router = APIRouter(include_in_schema=False)


class _Pages(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def mount(app: FastAPI) -> None:
    app.include_router(open_router)
    app.mount("/console", _Pages(directory=Path(innkeep.console.__file__).parent / "static", html=True))


@router.get("/me")
async def describe_caller(call: Call) -> Response:
    """The credential's caller and roles."""
    return JsonResponse({"caller": call.actor.caller.name, "roles": sorted(call.actor.caller.roles)})


@router.post("/links", dependencies=ADMIN_ONLY)
async def create_link(call: Call) -> Response:
    """A path that signs in once. The ticket is in its fragment, which browsers send nowhere."""
    return JsonResponse({"path": f"/console/#/sign-in/{call.services.sign_in_links.issue(call.actor)}"})


@open_router.post("/console/sign-in")
async def redeem_link(request: Request) -> Response:
    key = await request.app.state.services.sign_in_links.redeem(request.headers.get("x-innkeep-ticket", ""))
    return JsonResponse({"key": key}, headers={"cache-control": "no-store"})


@open_router.get("/")
@open_router.get("/console")
async def go_to_console() -> Response:
    return RedirectResponse("/console/")
