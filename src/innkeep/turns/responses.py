"""A turn of the Responses protocol, from the top: admit, wake, relay, settle."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

from pydantic_core import to_json

from innkeep.agents import registry
from innkeep.agents.versions import Version
from innkeep.conversations import conversations, items, responses
from innkeep.conversations.responses import UNFINISHED, Place, as_error
from innkeep.db import OUTAGE_SECONDS, Connection, Database, patiently
from innkeep.errors import BadGateway, Invalid, Refusal
from innkeep.identity import Actor
from innkeep.ids import new_wire_id
from innkeep.memory.access import Asker
from innkeep.prompts.runner import Prompt, PromptRunner
from innkeep.sessions import records
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.live import LiveSession, Turn
from innkeep.sessions.quotas import Quotas
from innkeep.sessions.service import Sessions
from innkeep.settings import Settings
from innkeep.turns import relay
from innkeep.turns.requests import ResponseRequest
from innkeep.turns.seating import Errand, Seat, Wish, note_origin, occupy, take_seat
from innkeep.turns.storage import Snapshot
from innkeep.turns.streams import to_the_end
from innkeep.wire import EVENT_STREAM, Json, Reply, read_whole, validated


class ResponseTurns:
    def __init__(
        self, settings: Settings, database: Database, fleet: Fleet, sessions: Sessions, prompts: PromptRunner
    ) -> None:
        self._prompts = prompts
        self._settings, self._database, self._fleet, self._sessions = settings, database, fleet, sessions

    @asynccontextmanager
    async def take(
        self,
        actor: Actor,
        agent_name: str,
        request: ResponseRequest,
        headers: Mapping[str, str],
        shared: bool | None,
        errand: Errand | None = None,
    ) -> AsyncIterator[Reply]:
        """Leaving before the reply's end cancels a foreground turn."""
        actor.require_user()
        response_id = new_wire_id("caresp", request.previous_response_id or request.conversation)
        turn = Turn(
            actor.subject,
            response_id=response_id,
            conversation_id=request.conversation,
            previous_response_id=request.previous_response_id,
            background=bool(request.background),
            stored=request.store is not False,
            streamed=bool(request.stream),
        )
        wish = Wish(request.agent_session_id, request.conversation, request.pinned_version, shared, errand)
        admitted = await self._database.jot(_admit, actor, agent_name, turn, wish, self._fleet.quotas, headers)
        if isinstance(admitted, Seat):
            answer = self._relay(admitted, turn, wish, request, headers)
        else:
            answer = self._prompts.answer(_prompt(admitted, turn, request))
        async with answer as reply:
            yield reply

    @asynccontextmanager
    async def _relay(
        self, seat: Seat, turn: Turn, wish: Wish, request: ResponseRequest, headers: Mapping[str, str]
    ) -> AsyncIterator[Reply]:
        assert turn.response_id
        limit = self._settings.background_timeout if turn.background else self._settings.turn_timeout
        live, accepted = await occupy(self._database, self._fleet, seat, turn), False
        try:
            if turn.background:
                await self._database.write(_reserve, seat, turn)
            async with relay.exchange(
                live,
                "POST",
                "/responses",
                headers=relay.headers_for(turn, headers) | {"x-agent-response-id": turn.response_id},
                body=to_json(_body_for_agent(request, seat)),
                timeout=wish.errand.timeout if wish.errand else limit,
            ) as (head, body):
                accepted = head.status == 200
                if accepted and head.headers.get("content-type", "").startswith(EVENT_STREAM):
                    stream = to_the_end(body, partial(self._conclude, seat, turn), partial(self._keep_end, live, turn))
                    yield Reply(head.status, {**head.headers, **seat.headers}, stream)
                    return
                answer = await read_whole(body)
            if (accepted or head.status >= 500) and not turn.background:
                await live.vouch(turn)
            if head.status == 400 and await self._undo_seat(seat, wish):
                yield Reply(head.status, head.headers, answer)
            else:
                yield Reply(head.status, {**head.headers, **seat.headers}, answer)
        except Refusal as refusal:
            if isinstance(refusal, BadGateway):
                await self._conclude(seat, turn, refusal)
            refusal.headers |= seat.headers
            raise
        finally:
            # A background turn that the agent has taken stays open until the agent stores its end.
            if not turn.background:
                live.settle(turn)
            elif not accepted:
                await asyncio.shield(self._withdraw(live, turn))

    async def _keep_end(self, live: LiveSession, turn: Turn, event: Json) -> None:
        """The SDK stores a streamed response only after its last event, when the client is already relying on it."""
        await live.vouch(turn)
        if isinstance(response := event.get("response"), dict):
            turn.completed = True
            snapshot = validated(Snapshot, {**response, "id": turn.response_id})
            with patiently(OUTAGE_SECONDS):  # the agent waits too, and would store as completed what had failed here
                if await self._database.jot(_store_end, turn, snapshot):
                    await self._database.flush()

    async def _withdraw(self, live: LiveSession, turn: Turn) -> None:
        assert turn.response_id
        withdrawn = True
        try:
            withdrawn = await self._database.write(responses.withdraw, turn.response_id)
        finally:
            if withdrawn:
                live.settle(turn)

    async def _conclude(self, seat: Seat, turn: Turn, failure: Refusal) -> Json | None:
        """The response of a turn that broke off. Recovery decides a background turn's fate; others fail here."""
        assert turn.response_id
        if turn.background:
            stored = await self._database.read(responses.find_whole, turn.response_id)
            if stored and stored["status"] in UNFINISHED:
                return None
        else:
            stored = None
            with suppress(Refusal):  # the client is told all the same, and the sweep ends what is stored
                stored = await self._database.insist(responses.settle, turn.response_id, "failed", as_error(failure))
        return stored or {**_outline(seat, turn), "status": "failed", "error": as_error(failure)}

    async def _undo_seat(self, seat: Seat, wish: Wish) -> bool:
        """A request that the agent finds malformed leaves no session behind, if nobody else can know of it."""
        if undone := seat.is_new and not (wish.session_id or wish.conversation_id or wish.errand):
            await self._sessions.remove(await self._database.write(records.discard_one, seat.session.key))
        return undone


def _admit(
    db: Connection, actor: Actor, agent_name: str, turn: Turn, wish: Wish, quotas: Quotas, headers: Mapping[str, str]
) -> Seat | Version:
    """A seat in a session or, for a prompt agent, which needs none, the version that answers."""
    agent = registry.get(db, agent_name)
    agent.require_enabled()
    if turn.conversation_id:
        conversations.reach(db, actor, turn.conversation_id, conversations.Use.TURN)
        items.address_to(db, turn.conversation_id, agent_name)
    if agent.kind == "prompt" and wish.session_id is None:
        admitted: Seat | Version = registry.choose_version(db, agent, wish.version)
    else:
        admitted = take_seat(db, actor, agent, "responses", wish, quotas)
    if turn.previous_response_id:
        responses.owned(db, actor.subject, turn.previous_response_id)
    note_origin(db, turn, wish, admitted.session if isinstance(admitted, Seat) else None, headers)
    return admitted


def _prompt(version: Version, turn: Turn, request: ResponseRequest) -> Prompt:
    assert turn.response_id
    given = request.to_wire()
    if given.get("tools"):
        raise Invalid("An agent's tools are in its definition. Leave `tools` out of the request.", param="tools")
    place = Place(turn.subject, version.agent_name, None, turn.conversation_id, turn.previous_response_id)
    asker = Asker.for_agent(version.agent_name, turn.subject, turn.source, granted=True)
    return Prompt(turn.response_id, place, version.prompt, given, asker, {"agent_reference": version.reference})


def _store_end(db: Connection, turn: Turn, snapshot: Snapshot) -> bool:
    """False if the response is not one to be stored."""
    stored = responses.find(db, snapshot.id)
    if stored and stored.unfinished and not stored.reserved and stored.subject_id == turn.subject.id:
        responses.update(db, stored, snapshot.to_wire())
    return stored is not None


def _reserve(db: Connection, seat: Seat, turn: Turn) -> None:
    place = Place(
        turn.subject, seat.session.agent_name, seat.session.key, turn.conversation_id, turn.previous_response_id
    )
    responses.reserve(db, place, _outline(seat, turn), turn.call_id)


def _body_for_agent(request: ResponseRequest, seat: Seat) -> Json:
    body = request.to_wire() | {"agent_session_id": seat.session.id, "agent_reference": seat.version.reference}
    body.pop("response_id", None)
    return body


def _outline(seat: Seat, turn: Turn) -> Json:
    """A response as the server knows it before the agent has said anything."""
    return {
        "id": turn.response_id,
        "object": "response",
        "created_at": int(time.time()),
        "status": "queued",
        "background": turn.background,
        "model": "",
        "output": [],
        "previous_response_id": turn.previous_response_id,
        "conversation": turn.conversation_id and {"id": turn.conversation_id},
        "agent_session_id": seat.session.id,
        "agent_reference": seat.version.reference,
    }
