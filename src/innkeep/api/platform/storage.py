"""Response storage, as the AgentServer SDK calls it."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel

from innkeep.api.platform.callback import sandbox_of
from innkeep.api.routing import FINDS_OWN_ROOM, STORES_NOTHING, Call, JsonResponse, PagingQuery, Router
from innkeep.conversations import history, responses
from innkeep.conversations.responses import Stored
from innkeep.db import Connection
from innkeep.errors import OutOfSpace
from innkeep.turns.storage import NewResponse, Snapshot, leave_to_the_sweep
from innkeep.wire import Id, Json

router = Router("Storage", "/storage")


class Batch(BaseModel):
    item_ids: list[Id]


def _own(db: Connection, call: Call, response_id: str) -> Stored:
    """Another agent's response is out of reach: its items cross only through the handoff filter."""
    _confine(db, call, response_id)
    return responses.owned(db, call.subject, response_id, sandbox_of(call).session.agent_name)


def _confine(db: Connection, call: Call, response_id: str | None, conversation_id: str | None = None) -> None:
    if (session := sandbox_of(call).session).caller_key:
        history.confine(db, call.subject, session.key, response_id, conversation_id)


async def _require_room(call: Call, snapshot: Snapshot) -> None:
    try:
        await call.require_room(ends_turn=True)
    except OutOfSpace:
        leave_to_the_sweep(sandbox_of(call), call.subject, snapshot)
        raise


@router.post("/responses", dependencies=FINDS_OWN_ROOM)
async def create_response(call: Call, new: NewResponse) -> Response:
    await _require_room(call, new.response)
    if sandbox_of(call).session.caller_key:
        await call.database.glance(_confine, call, new.response.previous_response_id, new.response.conversation_id)
    await call.services.storage.create(sandbox_of(call), call.subject, new)
    return JsonResponse({})


@router.post("/responses/{response_id}", dependencies=FINDS_OWN_ROOM)
async def update_response(call: Call, response_id: str, snapshot: Snapshot) -> Response:
    await _require_room(call, snapshot)
    await call.services.storage.update(sandbox_of(call), call.subject, response_id, snapshot)
    return JsonResponse({})


@router.get("/responses/{response_id}")
async def get_response(call: Call, response_id: str) -> Response:
    def read(db: Connection) -> Json:
        stored = _own(db, call, response_id)
        if stored.reserved:
            raise responses.missing(response_id)  # the SDK asks in order to learn whether it has stored it
        return responses.whole(db, stored)

    return JsonResponse(await call.database.read(read))


@router.delete("/responses/{response_id}")
async def delete_response(call: Call, response_id: str) -> Response:
    await call.database.write(lambda db: responses.delete(db, _own(db, call, response_id)))
    return JsonResponse({"id": response_id, "object": "response", "deleted": True})


@router.get("/responses/{response_id}/input_items")
async def list_input_items(call: Call, response_id: str, paging: PagingQuery) -> Response:
    reader = sandbox_of(call).session.agent_name
    page = await call.database.read(lambda db: history.input_page(db, _own(db, call, response_id), paging, reader))
    return JsonResponse(page.to_wire(dict))


@router.get("/history/item_ids")
async def list_history(
    call: Call,
    limit: Annotated[int, Query(ge=-1)] = -1,
    previous_response_id: str | None = None,
    conversation_id: str | None = None,
) -> Response:
    reader = sandbox_of(call).session.agent_name

    def read(db: Connection) -> list[str]:
        _confine(db, call, previous_response_id, conversation_id)
        return history.item_ids(db, call.subject, reader, previous_response_id, conversation_id)

    ids = await call.database.glance(read)
    newest = ids if limit == -1 else ids[max(len(ids) - limit, 0) :]
    if turn := call.turn:
        turn.tell(newest)
    return JsonResponse(newest)


@router.post("/items/batch/retrieve", dependencies=STORES_NOTHING)
async def retrieve_items(call: Call, batch: Batch) -> Response:
    session = sandbox_of(call).session
    confined = session.key if session.caller_key else None
    found = await call.database.peek(history.retrieve, call.subject, session.agent_name, batch.item_ids, confined)
    return JsonResponse(found)
