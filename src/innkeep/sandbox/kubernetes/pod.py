"""A pod whose keeper has called. Its answers are checked, since it shares a container with untrusted code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from innkeep.errors import Conflict, Invalid, NotFound, OutOfSpace
from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.kubernetes.keeper.tunnel import Stream, Tunnel
from innkeep.wire import Json

T = TypeVar("T")
NUMBER = TypeAdapter(int)
_REFUSALS = {kind.__name__: kind for kind in (Conflict, Invalid, NotFound, OutOfSpace)}


class Pod:
    def __init__(self, created: Json, tunnel: Tunnel) -> None:
        self.created, self.tunnel = created, tunnel
        self.name: str = created["metadata"]["name"]
        self.runs_command = False

    @asynccontextmanager
    async def request(self, action: str, **arguments: Any) -> AsyncIterator[Stream]:
        with self.tunnel.open() as stream:
            await stream.send(action=action, **arguments)
            yield stream

    async def ask(self, action: str, **arguments: Any) -> Json:
        async with self.request(action, **arguments) as stream:
            return await answer(stream)


async def answer(stream: Stream) -> Json:
    """Raises what the keeper raised."""
    message = await stream.receive()
    if kind := _REFUSALS.get(str(message.get("refusal"))):
        param = "path" if message.get("param") else None
        raise kind(str(message.get("message")), code=str(message.get("code")), param=param)
    if "failure" in message or "refusal" in message:
        raise SandboxError(f"The pod failed: {message.get('failure') or message.get('message')}.")
    return message


def checked(message: Json, field: str, shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_python(message.get(field))
    except ValidationError:
        raise ConnectionError("the pod's answer was malformed") from None
