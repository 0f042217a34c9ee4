from collections.abc import AsyncIterator
from typing import Literal

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict

from innkeep.agents import registry
from innkeep.api.routing import STORES_NOTHING, Call, JsonResponse, PagingQuery, Router, no_content
from innkeep.db import Connection
from innkeep.db.paging import Page
from innkeep.errors import Invalid
from innkeep.sessions import access, records
from innkeep.sessions.access import Use
from innkeep.sessions.records import Session
from innkeep.wire import EVENT_STREAM, Id

router = Router("Sessions", "/agents/{agent}")


class VersionIndicator(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["version_ref"] = "version_ref"
    agent_version: Id


class NewSession(BaseModel):
    version_indicator: VersionIndicator | None = None
    agent_session_id: Id | None = None


@router.post("/endpoint/sessions", status_code=201)
async def create_session(call: Call, agent: str, new: NewSession | None = None) -> Response:
    """Its sandbox starts with its first turn. Made by a delegating caller with no user, it is unclaimed."""
    new = new or NewSession()
    pinned = new.version_indicator.agent_version if new.version_indicator else None
    if pinned == registry.LATEST:
        raise Invalid("A session is tied to one version. Name its number, or leave `version_indicator` out.")
    session = await call.services.sessions.create(
        call.actor, agent, chosen_id=new.agent_session_id, pinned=pinned, shared=call.asks_for_sharing
    )
    return JsonResponse(session.to_wire(call.services.sessions.retention_seconds), 201)


@router.get("/endpoint/sessions")
async def list_sessions(call: Call, agent: str, paging: PagingQuery) -> Response:
    """The subject's own sessions; for an admin, everyone's."""

    def read(db: Connection) -> Page[Session]:
        return records.page(db, call.actor, registry.get(db, agent).name, paging)

    page = await call.database.read(read)
    return JsonResponse(page.to_wire(lambda session: session.to_wire(call.services.sessions.retention_seconds)))


@router.post("/endpoint/sessions/{session_id}:stop", status_code=204, dependencies=STORES_NOTHING)
async def stop_session(call: Call, agent: str, session_id: str) -> Response:
    """The files stay, and the next turn resumes."""
    await call.services.sessions.stop(call.actor, agent, session_id)
    return no_content()


@router.get("/versions/{version}/sessions/{session_id}:logstream")
@router.get("/sessions/{session_id}:logstream", include_in_schema=False)
@router.get("/endpoint/sessions/{session_id}:logstream", include_in_schema=False)
async def stream_session_log(call: Call, agent: str, session_id: str, follow: bool = True) -> Response:
    """The log so far and, with `follow`, new lines for as long as the sandbox runs."""
    log = await call.services.sessions.log(call.actor, agent, session_id, follow=follow)

    async def events() -> AsyncIterator[bytes]:
        async for lines in log:
            yield b"".join(b"event: log\ndata: %s\n" % line for line in lines)

    return StreamingResponse(events(), media_type=EVENT_STREAM)


@router.get("/endpoint/sessions/{session_id}")
async def get_session(call: Call, agent: str, session_id: str) -> Response:
    session = await call.database.read(access.reach, call.actor, agent, session_id, Use.READ)
    return JsonResponse(session.to_wire(call.services.sessions.retention_seconds))


@router.delete("/endpoint/sessions/{session_id}", status_code=204)
async def delete_session(call: Call, agent: str, session_id: str) -> Response:
    await call.services.sessions.delete(call.actor, agent, session_id)
    return no_content()
