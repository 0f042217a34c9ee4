"""What a client may ask about a response after its turn began. Storage answers whatever it can."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress

from innkeep.conversations import responses
from innkeep.conversations.responses import UNFINISHED, Stored
from innkeep.db import Database
from innkeep.errors import BadGateway, Invalid, NotReady, OutOfSpace, Refusal
from innkeep.identity import Actor
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.live import Turn
from innkeep.settings import Settings
from innkeep.turns import relay
from innkeep.turns.recovery import Recovery, whereabouts
from innkeep.turns.streams import to_the_end
from innkeep.wire import Json, Reply, read_whole

CANCEL_SECONDS = 20


class FollowUps:
    def __init__(self, settings: Settings, database: Database, fleet: Fleet, recovery: Recovery) -> None:
        self._settings, self._database, self._fleet, self._recovery = settings, database, fleet, recovery
        self._end_as_cancelled = fleet.at_holder("cancel", self._cancelled)

    async def get(self, actor: Actor, response_id: str) -> Json:
        stored, response = await self._database.read(
            lambda db: (found := responses.reach(db, actor, response_id), responses.whole(db, found))
        )
        if stored.unfinished and stored.call_id:
            self._recovery.resume(stored)
        return response

    async def cancel(self, actor: Actor, response_id: str) -> Json:
        stored = await self._background(actor, response_id, "cancelled")
        if stored.unfinished:
            # If the agent cannot be told, it is not running the turn either.
            with suppress(BadGateway, NotReady, OutOfSpace):
                async with self._ask(stored, "POST", "/cancel", {}, CANCEL_SECONDS) as (_, body):
                    await read_whole(body)
        if stored.unfinished and stored.session_key:
            response = await self._end_as_cancelled(stored.session_key, stored)
        else:
            response = await self._recovery.end(stored, "cancelled")
        if response is None:
            raise responses.missing(response_id)
        if response["status"] != "cancelled":
            raise Invalid(f"The response {response_id} is {response['status']} already, so it cannot be cancelled.")
        return response

    @asynccontextmanager
    async def replay(self, actor: Actor, response_id: str, starting_after: int | None) -> AsyncIterator[Reply]:
        """The agent keeps the events, for about ten minutes."""
        stored = await self._background(actor, response_id, "streamed again")

        async def conclude(_: Refusal) -> Json | None:
            response = await self.get(actor, response_id)
            return None if response["status"] in UNFINISHED else response

        query = {"stream": "true"} | ({} if starting_after is None else {"starting_after": str(starting_after)})
        async with self._ask(stored, "GET", "", query, self._settings.background_timeout) as (head, body):
            events = to_the_end(body, conclude) if head.status == 200 else await read_whole(body)
            yield Reply(head.status, head.headers, events)

    async def _cancelled(self, key: str, stored: Stored) -> Json | None:
        """Only the server that runs the sandbox can close the turn that keeps it awake."""
        return await self._recovery.end(stored, "cancelled")

    async def _background(self, actor: Actor, response_id: str, action: str) -> Stored:
        stored = await self._database.read(responses.reach, actor, response_id)
        if not stored.body.get("background"):
            raise Invalid(f"Only a response created with `background: true` can be {action}.", code="invalid_mode")
        return stored

    @asynccontextmanager
    async def _ask(
        self, stored: Stored, method: str, action: str, query: dict[str, str], timeout: float
    ) -> AsyncIterator[tuple[Reply, AsyncIterable[bytes]]]:
        found = await self._database.read(whereabouts, stored)
        if found is None:
            raise Invalid(f"The session that answered {stored.id} is gone. Retrieve the response without `stream`.")
        session, version, subject = found
        turn = Turn(subject)
        live = await self._fleet.wake(session, version, subject, turn)
        try:
            path, headers = f"/responses/{stored.id}{action}", relay.headers_for(turn, {})
            async with relay.exchange(live, method, path, headers=headers, params=query, timeout=timeout) as answer:
                yield answer
        finally:
            live.settle(turn)
