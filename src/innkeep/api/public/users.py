from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Query, Response

from innkeep.api.auditing import event_of
from innkeep.api.relayed import Relayed
from innkeep.api.routing import ADMIN_ONLY, STORES_NOTHING, Call, JsonResponse, Router
from innkeep.audit import Kind
from innkeep.privacy import erasure, users
from innkeep.privacy.users import Naming, UserListing, Window
from innkeep.wire import Reply

router = Router("Users", records_users=False)

_AS_ZIP = {"content-type": "application/zip", "content-disposition": "attachment", "cache-control": "no-store"}


@router.post("/users:erase", dependencies=STORES_NOTHING)
async def erase_user(call: Call, naming: Naming | None = None) -> Response:
    """Erase everything held about the request's user, or the one whom an admin names. Answers with a receipt."""
    role = "admin" if call.actor.oversees else "delegate" if call.actor.subject.user else "invoke"
    event = event_of(call, Kind.ERASURE, f"the caller has the {role} role")
    return JsonResponse(await call.services.erasures.erase(call.actor, naming, event))


@router.post("/users:export", dependencies=STORES_NOTHING)
async def export_user(call: Call, naming: Naming | None = None) -> Response:
    """The same user's data, as a zip."""
    subject = await call.database.read(users.meant, call.actor, naming)
    call.actor.reached(subject.id)

    @asynccontextmanager
    async def archive() -> AsyncIterator[Reply]:
        yield Reply(200, _AS_ZIP, await call.services.exports.archive(subject.id))

    return Relayed(archive())


@router.get("/users", dependencies=ADMIN_ONLY)
async def list_users(call: Call, listing: Annotated[UserListing, Query()]) -> Response:
    """Every stored subject, newest first. A `user` of null is a caller acting as itself."""
    return JsonResponse((await call.database.read(users.page, listing)).to_wire(dict))


@router.get("/users/{user_id}", dependencies=ADMIN_ONLY)
async def get_user(call: Call, user_id: str) -> Response:
    """Each kind of thing held about a user: how many, who can read them, and when they expire."""
    inventory = await call.database.read(users.inventory, user_id, call.services.settings)
    call.actor.reached(user_id)
    return JsonResponse(inventory)


@router.get("/users/{user_id}/{kind}", dependencies=ADMIN_ONLY)
async def list_user_holdings(call: Call, user_id: str, kind: str, window: Annotated[Window, Query()]) -> Response:
    """The things of one kind, oldest first, as an export has them."""
    page = await call.database.read(users.rows, user_id, kind, window, call.services.settings)
    call.actor.reached(user_id)
    return JsonResponse(page.to_wire(dict))


@router.get("/erasures/{erasure_id}", dependencies=ADMIN_ONLY)
async def get_erasure(call: Call, erasure_id: str) -> Response:
    """A receipt. It is kept as long as the audit event that names it."""
    return JsonResponse(await call.database.read(erasure.receipt, erasure_id))
