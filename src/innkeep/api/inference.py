"""Model calls, from callers and from sandboxes."""

from fastapi import Response

from innkeep.api.memory import asker_of
from innkeep.api.relayed import Relayed
from innkeep.api.routing import FINDS_OWN_ROOM, Call, Router
from innkeep.errors import Invalid
from innkeep.models.proxy import Operation
from innkeep.turns import agentless
from innkeep.wire import Json

router = Router("Models", "/openai/v1")


async def infer(call: Call, operation: Operation, request: Json) -> Response:
    if (live := call.sandbox) is None:
        call.actor.require_user()
    # An upstream that is itself a Foundry project would run an agent of its own for these.
    if any(request.get(name) for name in ("agent", "agent_reference", "agent_session_id")):
        raise Invalid('Name an agent on /responses, as `agent_reference: {"type": "agent_reference", "name": ...}`.')
    stays_here = operation == "responses" and agentless.needs_this_server(request, from_sandbox=live is not None)
    if stays_here or request.get("store"):
        await call.require_room()
    if stays_here:
        confined_to = live.session.key if live and live.session.caller_key else None
        return Relayed(agentless.answer(call.database, call.services.prompts, asker_of(call), request, confined_to))
    return Relayed(call.services.models.infer(operation, request, lambda: call.subject))


def relay_stored_response(call: Call, response_id: str) -> Response:
    return Relayed(call.services.models.stored_response(call.method, response_id, call.subject))


@router.post("/chat/completions", dependencies=FINDS_OWN_ROOM)
async def create_chat_completion(call: Call, request: Json) -> Response:
    return await infer(call, "chat/completions", request)


@router.post("/embeddings", dependencies=FINDS_OWN_ROOM)
async def create_embeddings(call: Call, request: Json) -> Response:
    return await infer(call, "embeddings", request)
