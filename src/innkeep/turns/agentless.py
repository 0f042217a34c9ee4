"""A model call that names no agent, yet needs what only this server has: memory, a conversation or a chain."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from innkeep.agents.prompt_definition import MEMORY_TOOL_TYPES, PromptDefinition
from innkeep.conversations import conversations, items
from innkeep.conversations.responses import Place
from innkeep.db import Connection, Database
from innkeep.identity import Actor
from innkeep.ids import new_wire_id
from innkeep.memory.access import Asker
from innkeep.prompts.runner import Prompt, PromptRunner
from innkeep.turns.requests import ResponseRequest
from innkeep.wire import Json, Reply, validated

NO_AGENT = "(model)"  # no agent can have this name


def needs_this_server(request: Json, *, from_sandbox: bool) -> bool:
    """A sandbox's history comes through storage, so its model calls stay here only for a memory tool."""
    tools = request.get("tools")
    if isinstance(tools, list) and any(
        isinstance(tool, dict) and tool.get("type") in MEMORY_TOOL_TYPES for tool in tools
    ):
        return True
    return not from_sandbox and bool(
        request.get("conversation") or str(request.get("previous_response_id")).startswith("caresp_")
    )


@asynccontextmanager
async def answer(
    database: Database, runner: PromptRunner, asker: Asker, request: Json, confined_to: str | None
) -> AsyncIterator[Reply]:
    """The request is its own definition. Store grants apply to it, since nobody deployed it.

    `confined_to` is the key of the asking session, if that serves another agent's calls.
    """
    links = validated(ResponseRequest, request)
    definition = validated(
        PromptDefinition, {"kind": "prompt", "model": request.get("model"), "tools": request.get("tools")}
    )
    place = Place(asker.subject, asker.agent or NO_AGENT, confined_to, links.conversation, links.previous_response_id)
    if asker.actor and links.conversation:
        await database.write(_claim, asker.actor, place)
    given = {**request, "store": asker.actor is not None if links.store is None else links.store}
    response_id = new_wire_id("caresp", links.previous_response_id or links.conversation)
    async with runner.answer(Prompt(response_id, place, definition, given, asker)) as reply:
        yield reply


def _claim(db: Connection, actor: Actor, place: Place) -> None:
    assert place.conversation_id
    conversations.reach(db, actor, place.conversation_id, conversations.Use.TURN)
    items.address_to(db, place.conversation_id, place.agent_name)
