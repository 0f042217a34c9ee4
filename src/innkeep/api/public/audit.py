from typing import Annotated

from fastapi import Query, Response

from innkeep.api.routing import ADMIN_ONLY, Call, JsonResponse, Router
from innkeep.audit import search
from innkeep.audit.search import Search

router = Router("Audit", "/audit")


@router.get("", dependencies=ADMIN_ONLY)
async def search_audit(call: Call, wanted: Annotated[Search, Query()]) -> Response:
    """Events, newest first. `since` and `until` are Unix seconds."""
    await call.services.audit.flush()
    return JsonResponse((await call.database.read(search.page, wanted)).to_wire(dict))
