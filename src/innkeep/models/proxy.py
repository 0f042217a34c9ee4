"""Lends the upstream account for inference, and keeps what one user stores there from every other."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Literal
from urllib.parse import quote

from sqlalchemy import select

from innkeep.db import Connection, Database
from innkeep.db.tables.models import upstream_ids
from innkeep.errors import BadGateway, Invalid, NotFound
from innkeep.identity import Subject
from innkeep.models.references import created_ids, referenced_ids
from innkeep.models.upstream import Upstream, parse_answer
from innkeep.wire import Json, Reply, event_frame, events_in

Operation = Literal["responses", "chat/completions", "embeddings"]
MAX_REFERENCES = 10_000


class ModelProxy:
    def __init__(self, database: Database, upstream: Upstream) -> None:
        self._database, self._upstream = database, upstream

    @asynccontextmanager
    async def infer(self, operation: Operation, request: Json, subject: Callable[[], Subject]) -> AsyncIterator[Reply]:
        """`subject` is asked only when something owned is involved: a stock model call carries no call id."""
        if operation != "embeddings" and request.get("store") is None:
            request = {**request, "store": False}
        if request.get("background"):
            raise Invalid("A model call cannot run in the background. Leave `background` out.", param="background")
        if references := referenced_ids(request):
            await self._database.read(_require_own, subject(), references)
        keeper = subject() if request.get("store") else None
        async with self._upstream.open("POST", operation, request) as reply:
            if not isinstance(reply.body, bytes):
                reply = replace(reply, body=self._watched(reply.body, keeper))
            elif keeper and reply.status == 200:
                await self._database.write(_record, keeper, created_ids(parse_answer(reply.body)))
            yield reply

    @asynccontextmanager
    async def stored_response(self, method: str, response_id: str, subject: Subject) -> AsyncIterator[Reply]:
        """Get or delete a response that the subject stored at the upstream."""
        if await self._database.read(_unrecorded, subject, [response_id]):
            raise NotFound(f"The response {response_id} does not exist for this user.")
        async with self._upstream.open(method, f"responses/{quote(response_id, safe='')}") as reply:
            if method == "DELETE" and reply.status in (200, 204, 404):
                await self._database.write(_forget, subject, response_id)
            yield reply

    async def _watched(self, stream: AsyncIterator[bytes], keeper: Subject | None) -> AsyncIterator[bytes]:
        try:
            async for frames in stream:
                # Record before relaying, so that an id can be used as soon as it is seen.
                for event in events_in(frames) if keeper else ():
                    if keeper and isinstance(response := event.get("response"), dict):
                        await self._database.write(_record, keeper, created_ids(response))
                yield frames
        except BadGateway as failure:
            yield event_frame(
                "error", {"type": "error", "code": failure.code, "message": failure.message, **failure.to_wire()}
            )


def _unrecorded(db: Connection, subject: Subject, ids: Collection[str]) -> set[str]:
    if len(ids) > MAX_REFERENCES:
        raise Invalid(f"One request may refer to {MAX_REFERENCES} stored things at most.")
    storable = [each for each in ids if "\0" not in each]
    known = select(upstream_ids.c.id).where(upstream_ids.c.subject_id == subject.id, upstream_ids.c.id.in_(storable))
    return set(ids) - set(db.scalars(known))


def _require_own(db: Connection, subject: Subject, ids: Collection[str]) -> None:
    if unknown := _unrecorded(db, subject, ids):
        raise NotFound(
            f"{min(unknown)[:200]} does not exist for this user at the upstream model. Only what this user's own "
            "calls made with `store: true` can be referred to; send anything else inline."
        )


def _record(db: Connection, subject: Subject, ids: Collection[str]) -> None:
    if new := _unrecorded(db, subject, ids):
        db.execute(upstream_ids.insert(), [{"subject_id": subject.id, "id": made} for made in new])


def _forget(db: Connection, subject: Subject, upstream_id: str) -> None:
    db.execute(upstream_ids.delete().filter_by(subject_id=subject.id, id=upstream_id))
