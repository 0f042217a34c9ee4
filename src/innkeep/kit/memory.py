"""One user's memories in one store. Nothing is cached, so what is corrected or forgotten is so at once."""

from dataclasses import dataclass
from typing import Any, Literal

from .transport import SANDBOX, Json, Transport, route

Kind = Literal["user_profile", "chat_summary", "procedural"]
_SCOPE = {"scope": "{{$userId}}"}


@dataclass(frozen=True)
class Memory:
    id: str
    content: str
    kind: Kind
    expires_at: float | None


class Memories:
    """In a sandbox, those of the running turn's user."""

    def __init__(self, store: str, via: Transport = SANDBOX) -> None:
        self.store, self._via = store, via

    async def recall(self, about: str = "", *, limit: int = 20) -> list[Memory]:
        """The user's profile, then whatever else best matches `about`: at most `limit` of each."""
        found: dict[str, Memory] = {}
        for query in ({}, {"items": about}) if about.strip() else ({},):
            body = {**_SCOPE, **query, "options": {"max_memories": limit}}
            matches = (await self._request("POST", ":search_memories", body))["memories"]
            found |= {memory.id: memory for memory in (_memory(match["memory_item"]) for match in matches)}
        return list(found.values())

    async def remember(self, content: str, *, kind: Kind = "user_profile") -> Memory:
        """It lasts for the store's TTL. The server refuses credentials and card numbers, with code `memory_refused`."""
        return _memory(await self._request("POST", "/items", {**_SCOPE, "content": content, "kind": kind}))

    async def learn_from(self, said: str) -> None:
        """Let the store's extractor decide, later, what to keep of something that the user said."""
        await self._request("POST", ":update_memories", {**_SCOPE, "items": said, "update_delay": 0})

    async def correct(self, memory_id: str, content: str) -> Memory:
        return _memory(await self._request("POST", route("/items/{}", memory_id), {"content": content}))

    async def forget(self, memory_id: str) -> None:
        await self._request("DELETE", route("/items/{}", memory_id))

    async def _request(self, method: str, rest: str, body: Json | None = None) -> Any:
        return await self._via.request(method, route("/memory_stores/{}", self.store) + rest, body)


def _memory(item: Json) -> Memory:
    return Memory(item["memory_id"], item["content"], item["kind"], item.get("expires_at"))
