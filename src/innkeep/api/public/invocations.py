from fastapi import Response

from innkeep.api.relayed import Relayed
from innkeep.api.routing import STORES_NOTHING, Call, Router
from innkeep.turns.invocations import Message
from innkeep.turns.seating import Wish

router = Router("Invocations", "/agents/{agent}/endpoint/protocols/invocations")


async def message_of(call: Call) -> Message:
    return Message(call.method, call.query_params.multi_items(), call.headers, await call.body())


@router.post("")
async def invoke(call: Call, agent: str, agent_session_id: str | None = None) -> Response:
    """Any body goes to the agent, and its answer comes back. Only the query chooses the session."""
    wish = Wish(agent_session_id, shared=call.asks_for_sharing)
    return Relayed(call.services.invocations.take(call.actor, agent, wish, await message_of(call)))


@router.get("/docs/openapi.json")
async def describe_invocations(call: Call, agent: str, agent_session_id: str | None = None) -> Response:
    """The agent's own description of its bodies, if it has one. This starts a session, as a turn does."""
    return Relayed(
        call.services.invocations.describe(call.actor, agent, Wish(agent_session_id), await message_of(call))
    )


@router.get("/{invocation_id}")
async def get_invocation(call: Call, agent: str, invocation_id: str) -> Response:
    return Relayed(call.services.invocations.follow_up(call.actor, agent, invocation_id, "", await message_of(call)))


@router.post("/{invocation_id}/cancel", dependencies=STORES_NOTHING)
async def cancel_invocation(call: Call, agent: str, invocation_id: str) -> Response:
    message = await message_of(call)
    return Relayed(call.services.invocations.follow_up(call.actor, agent, invocation_id, "/cancel", message))
