"""Foundry's Memory Store API and Innkeep's additions to it, for callers and for sandboxes."""

import time
from dataclasses import asdict
from typing import Annotated
from urllib.parse import quote

from fastapi import Query, Response
from pydantic import BaseModel, Field

from innkeep.api.routing import ADMIN_ONLY, FINDS_OWN_ROOM, STORES_NOTHING, Call, JsonResponse, PagingQuery, Router
from innkeep.db.paging import Paging
from innkeep.errors import Forbidden, Invalid, NotFound, Refusal
from innkeep.memory import access, stores
from innkeep.memory.access import MEMORY_USER_HEADER, Address, Asker
from innkeep.memory.records import Kind
from innkeep.memory.service import DEFAULT_DELAY
from innkeep.memory.stores import NewStore, Store, StoreChange
from innkeep.memory.transfer import Imported
from innkeep.memory.updates import Update
from innkeep.settings import DAY, PROJECT_PATH
from innkeep.wire import Id, Json, Text

SOURCE_HEADER = "x-innkeep-conversation-id"
REQUEST_ID_HEADER = "x-ms-client-request-id"


def _advise(call: Call, refusal: Refusal) -> None:
    """Agent Framework swallows memory errors, so the agent's developer is told in the session's log."""
    if call.sandbox and not (isinstance(refusal, NotFound) and len(call.path_params) > 1):
        call.sandbox.advise(f"A memory call was refused. {refusal.message}")


router = Router("Memory", "/memory_stores", on_refusal=_advise)
# Include this one second: its "/{name}" would also match "/{name}:verb".
stores_router = Router("Memory stores", "/memory_stores")


class Scoped(BaseModel):
    scope: str
    caller: Id | None = None
    user: Id | None = None


class SearchOptions(BaseModel):
    max_memories: int | None = Field(None, ge=1, le=1000)


class Conversation(Scoped):
    items: str | Annotated[list[Json], Field(max_length=10_000)] | None = None


class Search(Conversation):
    options: SearchOptions | None = None


class NewUpdate(Conversation):
    update_delay: float | None = Field(None, ge=0, le=7 * DAY)


class Correction(BaseModel):
    content: Text


class NewMemory(Scoped, Correction):
    kind: Kind


class Undo(BaseModel):
    version: int | None = None


class Forget(Scoped):
    conversation: Id


class Import(Scoped):
    memories: list[Imported] = Field(max_length=100)


class Listing(Paging):
    kind: Kind | None = None


def asker_of(call: Call) -> Asker:
    source = call.headers.get(SOURCE_HEADER) or None
    if source and len(source) > 256:
        raise Invalid(f"{SOURCE_HEADER} may have 256 characters at most.", param=SOURCE_HEADER)
    if (live := call.sandbox) is None:
        return Asker.caller(call.actor, source)
    if MEMORY_USER_HEADER in call.headers:
        raise Forbidden(f"An agent acts for the user of its turn, and cannot name one. Leave out {MEMORY_USER_HEADER}.")
    if turn := call.turn:
        source = turn.source or source
    return Asker.for_agent(live.session.agent_name, call.subject, source)


def _address(call: Call, name: str, body: Scoped) -> Address:
    return Address(asker_of(call), name, body.scope, body.caller, body.user)


async def _with_room(call: Call, name: str, body: Scoped) -> Address:
    """A caller may name the user by the scope."""
    address = _address(call, name, body)
    await call.require_room(None if call.sandbox else (await call.database.glance(access.owner, address)).id)
    return address


async def _reviser(call: Call, name: str, memory_id: str) -> Asker:
    """A caller may name the user by a memory's id."""
    asker = asker_of(call)
    owner_id = None if call.sandbox else await call.database.glance(access.owner_of_memory, asker, name, memory_id)
    await call.require_room(owner_id)
    return asker


def _progress(update: Update, status: int = 200, **headers: str) -> Response:
    # Told nothing, the SDK waits 30 seconds between polls.
    pause = min(max((update.due_at or 0) - time.time(), 0.1), 2)
    return JsonResponse(update.to_wire(), status, {"retry-after-ms": str(int(pause * 1000)), **headers})


@router.post("/{name}:search_memories", dependencies=STORES_NOTHING)
async def search(call: Call, name: str, body: Search) -> Response:
    """Each search stands alone, so `previous_search_id` changes nothing."""
    limit = body.options.max_memories if body.options else None
    return JsonResponse((await call.services.memories.search(_address(call, name, body), body.items, limit)).to_wire())


@router.post("/{name}:update_memories", status_code=202, dependencies=FINDS_OWN_ROOM)
async def queue_update(call: Call, name: str, body: NewUpdate) -> Response:
    """An update continues the scope's waiting one, whatever `previous_update_id` says."""
    delay = DEFAULT_DELAY if body.update_delay is None else body.update_delay
    update = await call.services.memories.queue_update(
        await _with_room(call, name, body), body.items or (), delay, call.headers.get(REQUEST_ID_HEADER)
    )
    path = f"{PROJECT_PATH}/memory_stores/{quote(name, safe='')}/updates/{update.id}"
    return _progress(
        update, 202, **{"operation-location": str(call.base_url.replace(path=path, query="api-version=v1"))}
    )


@router.get("/{name}/updates/{update_id}")
async def get_update(call: Call, name: str, update_id: str) -> Response:
    return _progress(await call.services.memories.get_update(asker_of(call), name, update_id))


@router.post("/{name}:delete_scope", dependencies=STORES_NOTHING)
async def delete_scope(call: Call, name: str, body: Scoped) -> Response:
    scope = await call.services.memories.forget_scope(_address(call, name, body))
    return JsonResponse({"object": "memory_store.scope.deleted", "name": name, "scope": scope, "deleted": True})


@router.post("/{name}:forget_conversation", dependencies=STORES_NOTHING)
async def forget_conversation(call: Call, name: str, body: Forget) -> Response:
    forgotten = await call.services.memories.forget_source(_address(call, name, body), body.conversation)
    return JsonResponse({"object": "memory_store.conversation.forgotten", **asdict(forgotten)})


@router.post("/{name}/items", dependencies=FINDS_OWN_ROOM)
async def create_memory(call: Call, name: str, body: NewMemory) -> Response:
    address, request_id = await _with_room(call, name, body), call.headers.get(REQUEST_ID_HEADER)
    return JsonResponse(await call.services.memories.remember(address, body.content, body.kind, request_id))


@router.post("/{name}/items:list", dependencies=STORES_NOTHING)
async def list_memories(call: Call, name: str, body: Scoped, listing: Annotated[Listing, Query()]) -> Response:
    return JsonResponse(await call.services.memories.page(_address(call, name, body), listing.kind, listing))


@router.post("/{name}/items:export", dependencies=STORES_NOTHING)
async def export_memories(call: Call, name: str, body: Scoped, paging: PagingQuery) -> Response:
    return JsonResponse(await call.services.memories.page(_address(call, name, body), None, paging, with_history=True))


@router.post("/{name}/items:import", dependencies=FINDS_OWN_ROOM)
async def import_memories(call: Call, name: str, body: Import) -> Response:
    address = await _with_room(call, name, body)
    return JsonResponse({"outcomes": await call.services.memories.bring_in(address, body.memories)})


@router.post("/{name}/refusals:list", dependencies=STORES_NOTHING)
async def list_refusals(call: Call, name: str, body: Scoped, paging: PagingQuery) -> Response:
    return JsonResponse((await call.services.memories.refusals(_address(call, name, body), paging)).to_wire(dict))


@router.get("/{name}/items/{memory_id}/history")
async def get_history(call: Call, name: str, memory_id: str) -> Response:
    versions = await call.services.memories.history(asker_of(call), name, memory_id)
    return JsonResponse({"object": "list", "data": [version.describe() for version in versions]})


@router.post("/{name}/items/{memory_id}:undo", dependencies=FINDS_OWN_ROOM)
async def undo_correction(call: Call, name: str, memory_id: str, body: Undo | None = None) -> Response:
    version = body.version if body else None
    asker = await _reviser(call, name, memory_id)
    return JsonResponse(await call.services.memories.undo(asker, name, memory_id, version))


@router.get("/{name}/items/{memory_id}")
async def get_memory(call: Call, name: str, memory_id: str) -> Response:
    return JsonResponse(await call.services.memories.get(asker_of(call), name, memory_id))


@router.post("/{name}/items/{memory_id}", dependencies=FINDS_OWN_ROOM)
async def correct_memory(call: Call, name: str, memory_id: str, body: Correction) -> Response:
    asker = await _reviser(call, name, memory_id)
    return JsonResponse(await call.services.memories.correct(asker, name, memory_id, body.content))


@router.delete("/{name}/items/{memory_id}")
async def delete_memory(call: Call, name: str, memory_id: str) -> Response:
    await call.services.memories.forget(asker_of(call), name, memory_id)
    return JsonResponse({"object": "memory_store.item.deleted", "memory_id": memory_id, "deleted": True})


@router.get("/{name}")
async def get_store(call: Call, name: str) -> Response:
    agent = call.sandbox.session.agent_name if call.sandbox else None
    return JsonResponse((await call.services.memories.get_store(name, agent)).to_wire())


@stores_router.post("", dependencies=ADMIN_ONLY)
async def create_store(call: Call, new: NewStore) -> Response:
    return JsonResponse((await call.services.memories.create_store(new)).to_wire())


@stores_router.get("")
async def list_stores(call: Call, paging: PagingQuery) -> Response:
    return JsonResponse((await call.database.read(stores.page, paging)).to_wire(Store.to_wire))


@stores_router.post("/{name}", dependencies=ADMIN_ONLY)
async def update_store(call: Call, name: str, change: StoreChange) -> Response:
    return JsonResponse((await call.database.write(stores.update, name, change)).to_wire())


@stores_router.delete("/{name}", dependencies=ADMIN_ONLY)
async def delete_store(call: Call, name: str) -> Response:
    await call.services.memories.delete_store(name)
    return JsonResponse({"object": "memory_store.deleted", "name": name, "deleted": True})
