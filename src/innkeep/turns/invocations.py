"""A turn of the Invocations protocol: any body in, any answer out, and no history."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from sqlalchemy import select

from innkeep.agents import registry
from innkeep.db import Connection, Database
from innkeep.db.tables.sessions import invocations, sessions
from innkeep.errors import BadGateway, NotFound, Refusal
from innkeep.identity import Actor, subjects
from innkeep.ids import new_id
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.live import Turn
from innkeep.sessions.quotas import Quotas
from innkeep.settings import Settings
from innkeep.turns import relay
from innkeep.turns.seating import Errand, Seat, Wish, note_origin, occupy, take_seat
from innkeep.wire import EVENT_STREAM, Reply, event_frame

SESSION_PARAMETER = "agent_session_id"
INVOCATION_HEADER = "x-agent-invocation-id"


@dataclass(frozen=True)
class Message:
    """The client's request, which the server passes on without reading."""

    method: str
    query: list[tuple[str, str]]
    headers: Mapping[str, str]
    body: bytes


class InvocationTurns:
    def __init__(self, settings: Settings, database: Database, fleet: Fleet) -> None:
        self._settings, self._database, self._fleet = settings, database, fleet

    @asynccontextmanager
    async def take(self, actor: Actor, agent_name: str, wish: Wish, message: Message) -> AsyncIterator[Reply]:
        actor.require_user()
        invocation_id = new_id("inv")
        turn = Turn(actor.subject, invocation_id=invocation_id)

        def admit(db: Connection) -> Seat:
            seat = _seat(db, actor, agent_name, wish, self._fleet.quotas)
            db.execute(
                invocations.insert(),
                {"id": invocation_id, "subject_id": actor.subject.id, "session_key": seat.session.key},
            )
            note_origin(db, turn, wish, seat.session, message.headers)
            return seat

        seat = await self._database.jot(admit)
        async with self._relay(
            turn, seat, "/invocations", message, {INVOCATION_HEADER: invocation_id}, wish.errand
        ) as reply:
            yield reply

    @asynccontextmanager
    async def follow_up(
        self, actor: Actor, agent_name: str, invocation_id: str, action: str, message: Message
    ) -> AsyncIterator[Reply]:
        """Ask the session that took an invocation about it. Only the subject that made it may."""

        def admit(db: Connection) -> Seat:
            made_by_subject = (invocations.c.id == invocation_id) & (invocations.c.subject_id == actor.subject.id)
            query = select(sessions.c.id).join(invocations).where(made_by_subject, sessions.c.agent_name == agent_name)
            if (session_id := db.scalar(query)) is None:
                raise NotFound(f"The invocation {invocation_id} does not exist for this user.")
            return take_seat(
                db, actor, registry.get(db, agent_name), "invocations", Wish(session_id), self._fleet.quotas
            )

        seat = await self._database.write(admit)
        async with self._relay(
            Turn(actor.subject), seat, f"/invocations/{invocation_id}{action}", message, {}
        ) as reply:
            yield reply

    @asynccontextmanager
    async def describe(self, actor: Actor, agent_name: str, wish: Wish, message: Message) -> AsyncIterator[Reply]:
        """The agent's own OpenAPI document, which only a running agent has."""
        actor.require_user()
        # Authenticating a GET stores no subject, and the session needs an owner.
        subject = await self._database.write(subjects.ensure, actor.caller.id, actor.subject.user)
        actor = replace(actor, subject=subject)
        seat = await self._database.write(_seat, actor, agent_name, wish, self._fleet.quotas)
        async with self._relay(Turn(actor.subject), seat, "/invocations/docs/openapi.json", message, {}) as reply:
            yield reply

    @asynccontextmanager
    async def _relay(
        self, turn: Turn, seat: Seat, path: str, message: Message, ids: dict[str, str], errand: Errand | None = None
    ) -> AsyncIterator[Reply]:
        query = [(name, value) for name, value in message.query if name != SESSION_PARAMETER]
        live = await occupy(self._database, self._fleet, seat, turn)
        try:
            async with relay.exchange(
                live,
                message.method,
                path,
                params=[*query, (SESSION_PARAMETER, seat.session.id)],
                headers=relay.headers_for(turn, message.headers) | ids,
                body=message.body,
                timeout=errand.timeout if errand else self._settings.turn_timeout,
            ) as (head, body):
                is_events = head.headers.get("content-type", "").startswith(EVENT_STREAM)
                yield Reply(head.status, {**head.headers, **seat.headers, **ids}, _passed_on(body, is_events))
        except Refusal as refusal:
            refusal.headers |= seat.headers
            raise
        finally:
            live.settle(turn)


def _seat(db: Connection, actor: Actor, agent_name: str, wish: Wish, quotas: Quotas) -> Seat:
    agent = registry.get(db, agent_name)
    agent.require_enabled()
    return take_seat(db, actor, agent, "invocations", wish, quotas)


async def _passed_on(body: AsyncIterable[bytes], is_events: bool) -> AsyncIterator[bytes]:
    """An event stream that breaks off says so in a last event; any other body is cut, so that it cannot look whole."""
    try:
        async for chunk in body:
            yield chunk
    except BadGateway as failure:
        if not is_events:
            raise
        yield b"\n\n" + event_frame("error", failure.to_wire())
