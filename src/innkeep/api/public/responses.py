"""Responses, under every base path. The agent is named by the path or by `agent_reference`."""

from fastapi import Response

from innkeep.api.inference import infer, relay_stored_response
from innkeep.api.relayed import Relayed
from innkeep.api.routing import FINDS_OWN_ROOM, STORES_NOTHING, Call, JsonResponse, PagingQuery, Router
from innkeep.conversations import history, responses
from innkeep.db import Connection
from innkeep.db.paging import Page
from innkeep.errors import Invalid, NotFound
from innkeep.turns import handoff
from innkeep.turns.requests import ResponseRequest
from innkeep.wire import Json

router = Router("Responses", "/responses")


def agent_named(call: Call, request: ResponseRequest) -> str | None:
    referenced = request.agent_reference.name if request.agent_reference else None
    agent: str | None = call.path_params.get("agent", referenced)
    if referenced not in (None, agent):
        raise Invalid("`agent_reference` names another agent than the path does.", param="agent_reference")
    return agent


@router.post("", dependencies=FINDS_OWN_ROOM)
async def create_response(call: Call, request: ResponseRequest) -> Response:
    """One turn of the agent named; else of the conversation's next agent; else one call of the upstream model."""
    agent = agent_named(call, request)
    if agent is None and request.conversation and not (request.model_extra or {}).get("model"):
        agent = await call.database.read(handoff.next_agent, call.actor, request.conversation)
    if agent is None:
        return await infer(call, "responses", await call.json())
    await call.require_room()
    return Relayed(call.services.responses.take(call.actor, agent, request, call.headers, call.asks_for_sharing))


@router.get("/{response_id}")
async def get_response(
    call: Call, response_id: str, stream: bool = False, starting_after: int | None = None
) -> Response:
    """With `stream`, replays the events of a background response."""
    if stream:
        return Relayed(call.services.follow_ups.replay(call.actor, response_id, starting_after))
    try:
        return JsonResponse(await call.services.follow_ups.get(call.actor, response_id))
    except NotFound:
        return relay_stored_response(call, response_id)


@router.post("/{response_id}/cancel", dependencies=STORES_NOTHING)
async def cancel_response(call: Call, response_id: str) -> Response:
    return JsonResponse(await call.services.follow_ups.cancel(call.actor, response_id))


@router.delete("/{response_id}")
async def delete_response(call: Call, response_id: str) -> Response:
    try:
        await call.database.write(lambda db: responses.delete(db, responses.reach(db, call.actor, response_id)))
    except NotFound:
        return relay_stored_response(call, response_id)
    return JsonResponse({"id": response_id, "object": "response", "deleted": True})


@router.get("/{response_id}/input_items")
async def list_input_items(call: Call, response_id: str, paging: PagingQuery) -> Response:
    """The history that the response followed, and its own input."""

    def read(db: Connection) -> Page[Json]:
        return history.input_page(db, responses.reach(db, call.actor, response_id), paging)

    return JsonResponse((await call.database.read(read)).to_wire(dict))
