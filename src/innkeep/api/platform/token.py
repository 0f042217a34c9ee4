"""The managed identity endpoint, from which DefaultAzureCredential gets the sandbox's credential."""

import time

from fastapi import APIRouter, Request, Response

from innkeep.api.routing import JsonResponse
from innkeep.sessions.launcher import TOKEN_PATH
from innkeep.settings import DAY

router = APIRouter()


@router.get(TOKEN_PATH)
async def get_token(request: Request, resource: str = "") -> Response:
    live = request.state.sandbox
    live.check_credential(request.headers.get("x-identity-header", ""))
    # It really lasts as long as the sandbox; the SDK only needs to know when to ask again.
    expires_on = int(time.time() + DAY)
    return JsonResponse(
        {"access_token": live.credential, "expires_on": expires_on, "resource": resource, "token_type": "Bearer"}
    )
