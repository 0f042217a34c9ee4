"""The platform that a new version's trial run talks to.

The trial shows which modules a turn loads. Answers here are empty but well-formed, so that the agent gets through a
whole turn while nothing is stored and no model is paid for.
"""

from fastapi import FastAPI, Request, Response

from innkeep.api import refusals
from innkeep.api.platform import token
from innkeep.api.routing import JsonResponse
from innkeep.errors import NotFound
from innkeep.settings import PROJECT_PATH
from innkeep.wire import EVENT_STREAM, Json, event_frame

_MESSAGE = {
    "type": "message",
    "id": "msg_rehearsal",
    "role": "assistant",
    "status": "completed",
    "content": [{"type": "output_text", "text": "Ready.", "annotations": []}],
}
_RESPONSE = {
    "id": "resp_rehearsal",
    "object": "response",
    "created_at": 0,
    "model": "rehearsal",
    "status": "completed",
    "output": [_MESSAGE],
}
_DELTA = {"item_id": _MESSAGE["id"], "output_index": 0, "content_index": 0, "delta": "Ready."}
_EVENTS: list[Json] = [
    {"type": "response.output_text.delta", **_DELTA},
    {"type": "response.completed", "response": _RESPONSE},
]
_STORED = {"id": "rehearsal", "name": "rehearsal", "key": "rehearsal", "etag": '"0"', "created_at": 0, "updated_at": 0}


def rehearsal_app() -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(token.router)
    app.post(f"{PROJECT_PATH}/openai/v1/responses")(_model)
    app.api_route(f"{PROJECT_PATH}/storage/{{path:path}}", methods=["GET", "POST", "PUT", "PATCH", "DELETE"])(_storage)
    refusals.install(app)
    return app


async def _model(request: Request) -> Response:
    if not (await request.json()).get("stream"):
        return JsonResponse(_RESPONSE)
    return Response(b"".join(event_frame(event["type"], event) for event in _EVENTS), media_type=EVENT_STREAM)


async def _storage(request: Request, path: str) -> Response:
    if path.startswith(("history/", "items/")):
        return JsonResponse([])
    if path.endswith(":keys"):
        return JsonResponse({"object": "list", "data": [], "has_more": False})
    if request.method == "GET":
        raise NotFound("A trial run has nothing stored.")
    return JsonResponse(_STORED)
