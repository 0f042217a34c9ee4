"""A sandbox's way to the agents in its version's `calls`. The routes are those that a stock client uses."""

from fastapi import Response
from pydantic import BaseModel

from innkeep.api.inference import infer, relay_stored_response
from innkeep.api.platform.callback import sandbox_of
from innkeep.api.public.invocations import message_of
from innkeep.api.public.responses import agent_named
from innkeep.api.relayed import Relayed
from innkeep.api.routing import FINDS_OWN_ROOM, Call, JsonResponse, Router
from innkeep.errors import Forbidden, NotFound
from innkeep.identity.subjects import USER_HEADER
from innkeep.sessions.live import CALL_ID_HEADER
from innkeep.turns.call_rules import Calling
from innkeep.turns.requests import ResponseRequest
from innkeep.wire import Id, Json, validated
from innkeep.workflows.workflows import WORKFLOW_HEADER

responses_router = Router("Calls", "/responses")
router = Router("Calls")


class Handoff(BaseModel):
    agent: Id


def _calling(call: Call) -> Calling:
    live = sandbox_of(call)
    turns = live.running_turns(call.headers.get(CALL_ID_HEADER))
    return Calling(live, call.subject, turns, call.headers.get(WORKFLOW_HEADER))


def _for_its_own_user(call: Call) -> Calling:
    if any(named != call.subject.id for named in call.headers.getlist(USER_HEADER)):
        raise Forbidden(f"An agent acts for the user of its turn, and cannot name one. Leave out {USER_HEADER}.")
    return _calling(call)


@responses_router.post("", dependencies=FINDS_OWN_ROOM)
async def create_response(call: Call, body: Json) -> Response:
    """A call of an agent or, with none named, of the upstream model."""
    if not (call.path_params or body.get("agent_reference")):
        return await infer(call, "responses", body)
    request = validated(ResponseRequest, body)
    callee = agent_named(call, request)
    assert callee, "the path or the reference names one"
    await call.require_room()
    return Relayed(call.services.calls.respond(_for_its_own_user(call), callee, request, call.headers))


@responses_router.get("/{response_id}")
async def get_response(call: Call, response_id: str) -> Response:
    """The answer to one of this session's own calls, of an agent or of the upstream model."""
    try:
        return JsonResponse(await call.services.calls.retrieve(_calling(call), response_id))
    except NotFound:
        return relay_stored_response(call, response_id)


@responses_router.delete("/{response_id}")
async def delete_model_response(call: Call, response_id: str) -> Response:
    return relay_stored_response(call, response_id)


@router.post("/agents/{agent}/endpoint/protocols/invocations")
async def invoke(call: Call, agent: str, agent_session_id: str | None = None) -> Response:
    return Relayed(call.services.calls.invoke(_for_its_own_user(call), agent, agent_session_id, await message_of(call)))


@router.post("/handoffs")
async def hand_off(call: Call, handoff: Handoff) -> Response:
    """Name who answers next in this turn's conversation. It counts once the turn has completed."""
    return JsonResponse((await call.services.calls.hand_off(_calling(call), handoff.agent)).to_wire())
