"""Conversations, under every base path. Items added under an agent's path are addressed to that agent."""

from fastapi import Response
from pydantic import BaseModel, Field

from innkeep.api.routing import Call, JsonResponse, PagingQuery, Router
from innkeep.conversations import conversations, items
from innkeep.conversations.conversations import Use
from innkeep.db import Connection
from innkeep.db.paging import Page
from innkeep.turns import handoff
from innkeep.wire import Json, Metadata

router = Router("Conversations", "/conversations")

MAX_ITEMS_AT_ONCE = 1000


class Labels(BaseModel):
    metadata: Metadata | None = None


class NewConversation(Labels):
    items: list[Json] | None = Field(default=None, max_length=MAX_ITEMS_AT_ONCE)


class NewItems(BaseModel):
    items: list[Json] = Field(min_length=1, max_length=MAX_ITEMS_AT_ONCE)


@router.post("")
async def create_conversation(call: Call, new: NewConversation | None = None) -> Response:
    """Made by a delegating caller with no user, it is unclaimed: the first user to take a turn in it owns it."""
    given = new or NewConversation()

    def create(db: Connection) -> Json:
        conversation = conversations.create(db, call.actor, given.metadata or {})
        items.add(db, conversation, call.path_params.get("agent"), given.items or [])
        return conversation.to_wire()

    return JsonResponse(await call.database.write(create))


@router.get("/{conversation_id}")
async def get_conversation(call: Call, conversation_id: str) -> Response:
    """`next_agent` answers a turn that names no agent. `handed_off_by` is set while a handoff awaits that turn."""

    def read(db: Connection) -> Json:
        conversation = conversations.reach(db, call.actor, conversation_id, Use.READ)
        return conversation.to_wire() | handoff.describe_next(db, conversation.id)

    return JsonResponse(await call.database.read(read))


@router.post("/{conversation_id}")
async def update_conversation(call: Call, conversation_id: str, labels: Labels) -> Response:
    updated = await call.database.write(conversations.set_metadata, call.actor, conversation_id, labels.metadata or {})
    return JsonResponse(updated.to_wire())


@router.delete("/{conversation_id}")
async def delete_conversation(call: Call, conversation_id: str) -> Response:
    """Its items and responses go too. Its sessions stay."""
    await call.database.write(conversations.delete, call.actor, conversation_id)
    return JsonResponse({"id": conversation_id, "object": "conversation.deleted", "deleted": True})


@router.get("/{conversation_id}/items")
async def list_items(call: Call, conversation_id: str, paging: PagingQuery) -> Response:
    def read(db: Connection) -> Page[Json]:
        return items.page_of(db, conversations.reach(db, call.actor, conversation_id, Use.READ), paging)

    return JsonResponse((await call.database.read(read)).to_wire(dict))


@router.post("/{conversation_id}/items")
async def add_items(call: Call, conversation_id: str, new: NewItems) -> Response:
    def add(db: Connection) -> list[Json]:
        conversation = conversations.reach(db, call.actor, conversation_id, Use.WRITE)
        return items.add(db, conversation, call.path_params.get("agent"), new.items)

    added = await call.database.write(add)
    return JsonResponse(Page(added, added[0]["id"], added[-1]["id"], has_more=False).to_wire(dict))


@router.get("/{conversation_id}/items/{item_id}")
async def get_item(call: Call, conversation_id: str, item_id: str) -> Response:
    def read(db: Connection) -> Json:
        return items.get(db, conversations.reach(db, call.actor, conversation_id, Use.READ), item_id)

    return JsonResponse(await call.database.read(read))


@router.delete("/{conversation_id}/items/{item_id}")
async def delete_item(call: Call, conversation_id: str, item_id: str) -> Response:
    def delete(db: Connection) -> Json:
        conversation = conversations.reach(db, call.actor, conversation_id, Use.WRITE)
        items.delete(db, conversation, item_id)
        return conversation.to_wire()

    return JsonResponse(await call.database.write(delete))
