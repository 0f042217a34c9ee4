"""The record of calls and handoffs between agents, for its owner or an admin."""

from typing import Annotated

from fastapi import Query, Response

from innkeep.api.routing import Call, JsonResponse, Router
from innkeep.conversations import calls
from innkeep.db.paging import Paging
from innkeep.wire import Id

router = Router("Calls", "/calls")


class CallListing(Paging):
    root_turn_id: Id | None = None
    """A client's response or invocation: gives all the calls made for it, at any depth."""
    conversation_id: Id | None = None
    workflow_id: Id | None = None
    subject_id: Id | None = None


@router.get("")
async def list_calls(call: Call, listing: Annotated[CallListing, Query()]) -> Response:
    filters = listing.model_dump(exclude=set(Paging.model_fields))
    page = await call.database.read(calls.page, call.actor, listing, **filters)
    return JsonResponse(page.to_wire(calls.Record.to_wire))


@router.get("/{call_id}")
async def get_call(call: Call, call_id: str) -> Response:
    return JsonResponse((await call.database.read(calls.reach, call.actor, call_id)).to_wire())
