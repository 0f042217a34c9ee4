"""The agent's side of response storage. Every id that it names is checked against the turn's subject."""

import asyncio
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, field_validator

from innkeep.conversations import conversations, history, responses
from innkeep.conversations.responses import UNFINISHED, Place, as_error
from innkeep.db import Connection, Database
from innkeep.errors import Conflict, Invalid, OutOfSpace
from innkeep.identity import Subject
from innkeep.sessions.live import LiveSession, Turn
from innkeep.wire import Id, Json


class Snapshot(BaseModel):
    """A response object as an agent stores it."""

    model_config = ConfigDict(extra="allow")

    id: Id
    status: str = "completed"
    output: list[Json] | None = None
    previous_response_id: Id | None = None
    conversation: Json | Id | None = None

    @property
    def conversation_id(self) -> str | None:
        named = self.conversation.get("id") if isinstance(self.conversation, dict) else self.conversation
        return str(named) if named else None

    def to_wire(self) -> Json:
        return {**self.model_dump(exclude_unset=True), "status": self.status}

    @field_validator("previous_response_id", mode="before")
    @classmethod
    def _blank_is_absent(cls, given: Any) -> Any:
        return given or None


class NewResponse(BaseModel):
    response: Snapshot
    input_items: list[Json] = []
    history_item_ids: list[Id] = []


class ResponseStorage:
    """A client that waits for a whole answer learns its id only with it. So until its end such a response is only a
    draft in memory, and it is then written once, while the agent is still putting its answer together."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._drafts: WeakKeyDictionary[Turn, NewResponse] = WeakKeyDictionary()

    async def create(self, live: LiveSession, subject: Subject, new: NewResponse) -> None:
        turn = _turn(live, subject, new.response)
        new.response = _unless_cut_short(live, turn or Turn(subject), new.response)
        if new.history_item_ids and not (turn and turn.was_told(new.history_item_ids)):
            await self._database.peek(history.refuse_foreign, subject, new.history_item_ids)
        if turn is None or turn.background or turn.streamed or turn.flushed:
            await self._store(lambda db: _create(db, live, subject, turn, new), live, turn, new.response)
        elif turn in self._drafts:
            raise Conflict(f"The response {new.response.id} already exists.")
        else:
            self._draft(live, turn, new)

    async def update(self, live: LiveSession, subject: Subject, response_id: str, snapshot: Snapshot) -> None:
        turn = _turn(live, subject, snapshot)
        believed = _unless_cut_short(live, turn or Turn(subject), snapshot)
        if snapshot.id != response_id:
            raise Invalid("The response's id differs from the one in the path.", param="id")
        # A turn that was hung up on is stored after it has settled.
        if (drafter := turn or live.recent_turn(response_id)) and drafter.subject == subject:
            if draft := self._drafts.pop(drafter, None):
                return self._draft(live, drafter, draft.model_copy(update={"response": believed}))
            if drafter.flushed:
                await asyncio.shield(drafter.flushed)

        def update(db: Connection) -> None:
            if live.session.caller_key:
                history.confine(db, subject, live.session.key, response_id, None)
            stored = responses.owned(db, subject, response_id, live.session.agent_name)
            if snapshot.conversation_id not in (None, stored.conversation_id):
                conversations.owned(db, subject, snapshot.conversation_id or "")
            responses.update(db, stored, (snapshot if stored.body["status"] == "completed" else believed).to_wire())

        return await self._store(update, live, turn, snapshot)

    def _draft(self, live: LiveSession, turn: Turn, new: NewResponse) -> None:
        if new.response.status in UNFINISHED:
            self._drafts[turn] = new
        else:
            turn.flushed = written = asyncio.create_task(self._database.pen(_create, live, turn.subject, turn, new))
            # A failure is the client's to hear, if it still waits.
            written.add_done_callback(lambda _: written.cancelled() or written.exception())

    async def _store(
        self, change: Callable[[Connection], None], live: LiveSession, turn: Turn | None, snapshot: Snapshot
    ) -> None:
        is_over = snapshot.status not in UNFINISHED
        try:
            await self._database.jot(change)
        except OutOfSpace:
            if turn:
                leave_to_the_sweep(live, turn.subject, snapshot)
            raise
        if turn and not turn.background:
            # It goes to disk once, at its end, while the agent is still putting its answer together.
            turn.flushed = self._database.flush() if is_over else None
            return
        await self._database.flush()
        if turn and is_over:
            live.settle(turn)


def leave_to_the_sweep(live: LiveSession, subject: Subject, refused: Snapshot) -> None:
    """The agent will not come back to a background turn whose end it had no room for."""
    if (turn := _turn(live, subject, refused)) and turn.background and refused.status not in UNFINISHED:
        live.settle(turn)


def _turn(live: LiveSession, subject: Subject, snapshot: Snapshot) -> Turn | None:
    turn = live.turn_answering(snapshot.id)
    if turn and turn.subject != subject:
        raise responses.missing(snapshot.id)
    return turn


def _create(db: Connection, live: LiveSession, subject: Subject, turn: Turn | None, new: NewResponse) -> None:
    # What the turn was admitted with is trusted over what the agent repeats, and needs no second check.
    conversation_id = turn.conversation_id if turn else new.response.conversation_id
    previous_id = turn.previous_response_id if turn else new.response.previous_response_id
    if turn is None and conversation_id:
        conversations.owned(db, subject, conversation_id)
    if turn is None and previous_id:
        responses.owned(db, subject, previous_id)
    place = Place(subject, live.session.agent_name, live.session.key, conversation_id, previous_id)
    responses.create(db, place, new.response.to_wire(), new.input_items)


def _unless_cut_short(live: LiveSession, turn: Turn, snapshot: Snapshot) -> Snapshot:
    if snapshot.status != "completed":
        return snapshot
    if failure := live.interruption_of(turn):
        return snapshot.model_copy(update={"status": "failed", "error": as_error(failure)})
    turn.completed = True
    return snapshot
