"""The state store, as the AgentServer SDK calls it. Names and keys come as unpadded URL-safe base64."""

import base64
from typing import Annotated

from fastapi import Header, Response
from pydantic import BeforeValidator

from innkeep.api.platform.callback import sandbox_of
from innkeep.api.routing import FINDS_OWN_ROOM, Call, JsonResponse, PagingQuery, Router
from innkeep.errors import OutOfSpace
from innkeep.state import items, stores
from innkeep.state.items import Content, NewItem
from innkeep.state.stores import Address, Name, NewStore, StoreChanges
from innkeep.wire import Json

router = Router("State store", "/storage/state_stores")


def _decoded(segment: str) -> str:
    return base64.b64decode(segment + "=" * (-len(segment) % 4), b"-_", validate=True).decode()


Encoded = Annotated[Name, BeforeValidator(_decoded)]
IfMatch = Annotated[str | None, Header()]


def _address(call: Call, name: str) -> Address:
    version = sandbox_of(call).version
    return Address(version.agent_id, None if name in version.listed("shared_state") else call.subject, name)


async def _with_room(call: Call, name: str) -> Address:
    """An agent's shared stores are no user's, so together they have a share of their own."""
    address = _address(call, name)
    try:
        await call.require_room(None if address.subject else address.agent_id)
    except OutOfSpace as full:
        if not address.subject:
            full.message = "This agent's shared state stores are at the limit of --subject-disk-mb. Delete items first."
        raise
    return address


def _describe(call: Call, address: Address, store: stores.Store) -> Response:
    if address.subject and not store.user_isolation:
        sandbox_of(call).advise(
            f"The state store {store.name!r} asked for no user isolation, and is kept per user all the same. "
            "To share it among users, name it in the version metadata `shared_state`."
        )
    return JsonResponse(store.to_wire())


def _with_etag(item: Json) -> Response:
    return JsonResponse(item, headers={"etag": item["etag"]})


@router.post("", dependencies=FINDS_OWN_ROOM)
async def create_store(call: Call, new: NewStore) -> Response:
    address = await _with_room(call, new.name)
    return _describe(call, address, await call.database.write(stores.create, address, new))


@router.get("/{name}")
async def get_store(call: Call, name: Encoded) -> Response:
    address = _address(call, name)
    return _describe(call, address, await call.database.peek(stores.get, address))


@router.patch("/{name}", dependencies=FINDS_OWN_ROOM)
async def update_store(call: Call, name: Encoded, changes: StoreChanges) -> Response:
    address = await _with_room(call, name)
    return _describe(call, address, await call.database.write(stores.update, address, changes))


@router.delete("/{name}")
async def delete_store(call: Call, name: Encoded) -> Response:
    return JsonResponse(await call.database.write(stores.delete, _address(call, name)))


@router.post("/{name}/items", dependencies=FINDS_OWN_ROOM)
async def create_item(call: Call, name: Encoded, new: NewItem) -> Response:
    return _with_etag(await call.database.pen(items.create, await _with_room(call, name), new))


@router.get("/{name}/items:keys")
async def list_keys(call: Call, name: Encoded, paging: PagingQuery) -> Response:
    tags = {key.removeprefix("tags."): value for key, value in call.query_params.items() if key.startswith("tags.")}
    return JsonResponse((await call.database.read(items.keys, _address(call, name), tags, paging)).to_wire(dict))


@router.put("/{name}/items/{key}", dependencies=FINDS_OWN_ROOM)
async def put_item(call: Call, name: Encoded, key: Encoded, content: Content, if_match: IfMatch = None) -> Response:
    return _with_etag(await call.database.pen(items.put, await _with_room(call, name), key, content, if_match))


@router.get("/{name}/items/{key}")
async def get_item(call: Call, name: Encoded, key: Encoded) -> Response:
    return _with_etag(await call.database.peek(items.get, _address(call, name), key))


@router.delete("/{name}/items/{key}")
async def delete_item(call: Call, name: Encoded, key: Encoded, if_match: IfMatch = None) -> Response:
    return JsonResponse(await call.database.write(items.delete, _address(call, name), key, if_match))
