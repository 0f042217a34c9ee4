"""Keeps what a sandbox received in its own files, for the demo to show. A real agent would not."""

import json
from pathlib import Path
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send


def note(**entry: Any) -> None:
    with (Path.home() / "received.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps(entry), file=file)


class Witness:
    """Notes each request's body as it came off the wire, before the agent's own code sees it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = bytearray()

        async def noting() -> Message:
            message = await receive()
            body.extend(message.get("body", b""))
            if body and message["type"] == "http.request" and not message.get("more_body"):
                note(request=json.loads(body))
            return message

        await self._app(scope, noting, send)
