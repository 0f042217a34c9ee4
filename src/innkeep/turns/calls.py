"""One agent calls another: a turn like any other, for the same subject, bounded and recorded."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from innkeep.agents import registry
from innkeep.conversations import calls, responses
from innkeep.db import Connection, Database
from innkeep.errors import BadGateway, Conflict, Invalid, Refusal
from innkeep.ids import new_id
from innkeep.sessions.live import CALL_ID_HEADER, Turn
from innkeep.sessions.records import Session
from innkeep.settings import DAY, Settings
from innkeep.tasks import Tasks
from innkeep.turns import call_rules, handoff
from innkeep.turns.call_rules import Calling
from innkeep.turns.invocations import InvocationTurns, Message
from innkeep.turns.outcomes import InvocationOutcome, Outcome, ResponseOutcome
from innkeep.turns.requests import ResponseRequest
from innkeep.turns.responses import ResponseTurns
from innkeep.turns.seating import Errand, Wish
from innkeep.wire import Json, Reply
from innkeep.workflows import workflows
from innkeep.workflows.workflows import Party

T = TypeVar("T")
Taking = Callable[[Errand], AbstractAsyncContextManager[Reply]]


class AgentCalls:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        responses: ResponseTurns,
        invocations: InvocationTurns,
        tasks: Tasks,
    ) -> None:
        self._settings, self._database, self._tasks = settings, database, tasks
        self._responses, self._invocations = responses, invocations

    def respond(
        self, calling: Calling, callee: str, request: ResponseRequest, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Reply]:
        call_rules.require_listed(calling, callee)
        request = call_rules.as_input_only(calling, request)
        take = partial(self._responses.take, calling.actor, callee, request, headers, None)
        return self._call(calling, callee, request.to_wire(), take, ResponseOutcome())

    def invoke(
        self, calling: Calling, callee: str, session_id: str | None, message: Message
    ) -> AbstractAsyncContextManager[Reply]:
        call_rules.require_listed(calling, callee)

        def take(errand: Errand) -> AbstractAsyncContextManager[Reply]:
            return self._invocations.take(calling.actor, callee, Wish(session_id, errand=errand), message)

        return self._call(calling, callee, message.body, take, InvocationOutcome())

    async def retrieve(self, calling: Calling, response_id: str) -> Json:
        def read(db: Connection) -> Json:
            _require_own_call(db, calling, response_id)
            return responses.whole(db, responses.owned(db, calling.subject, response_id))

        return await self._database.read(read)

    async def hand_off(self, calling: Calling, agent: str) -> calls.Record:
        call_rules.require_listed(calling, agent)
        if len(calling.turns) > 1:
            message = f"Several turns are running in this session. Send the {CALL_ID_HEADER} of the one that hands off."
            raise Invalid(message, code="call_id_required")

        def name_next(db: Connection) -> calls.Record:
            registry.get(db, agent).require_enabled()
            return handoff.name_next(db, calling.live.session, calling.turns[0], agent)

        return await self._database.write(name_next)

    @asynccontextmanager
    async def _call(
        self, calling: Calling, callee: str, sent: Any, take: Taking, outcome: Outcome
    ) -> AsyncIterator[Reply]:
        call_rules.require_bounded(self._settings, calling, callee)
        call_id = new_id("agentcall")
        admitted = partial(self._admit, call_id, calling, callee, sent)
        try:
            async with (
                _until_ended(calling, self._settings.start_timeout + self._settings.call_timeout),
                take(Errand(calling.live.session, self._settings.call_timeout, admitted)) as reply,
            ):
                yield replace(outcome.watching(reply), headers={**reply.headers, "x-innkeep-call-id": call_id})
        except Refusal as refusal:
            outcome.refused(refusal)
            raise
        finally:
            self._tasks.spawn(self._finish(call_id, outcome))

    async def _finish(self, call_id: str, outcome: Outcome) -> None:
        """Apart from the reply, which should neither wait for the record nor fail with it."""
        await self._database.jot(calls.finish, call_id, outcome.ending())

    def _admit(
        self,
        call_id: str,
        calling: Calling,
        callee: str,
        sent: Any,
        db: Connection,
        turn: Turn,
        session: Session | None,
    ) -> None:
        """Part of the transaction that admits the callee's turn, so a refusal leaves no session and no record."""
        settings, caller, now = self._settings, calling.live.session, time.time()
        if turn.previous_response_id:
            _require_own_call(db, calling, turn.previous_response_id, callee)
        above = [calls.answered_by(db, each.id) if caller.callers else None for each in calling.turns]
        places = list(zip(calling.turns, above, strict=True))
        roots = [parent.root_turn_id if parent else each.id for each, parent in places]
        budgets = {root or each.id for root, each in zip(roots, calling.turns, strict=True)}
        call_rules.require_budget(db, settings, calling, budgets)
        if workflow := _workflow_to_carry(db, calling):
            workflows.carry(db, turn, workflow)
        keep = all(parent.keeps_content if parent else each.stored for each, parent in places)
        root = _agreed(roots)
        # A record goes with the client's stored response. Where there is none, it needs a lifetime of its own.
        anchored = root and all(
            parent.expires_at is None if parent else each.response_id and each.stored for each, parent in places
        )
        record = calls.Record(
            id=call_id,
            kind="call",
            subject_id=calling.subject.id,
            conversation_id=_agreed((parent or each).conversation_id for each, parent in places),
            root_turn_id=root,
            parent_id=_agreed(parent.id if parent else None for parent in above),
            depth=len(caller.callers) + 1,
            caller_agent=caller.agent_name,
            caller_session_id=caller.id,
            caller_session_key=caller.key,
            caller_turn_id=_agreed(each.id for each in calling.turns),
            callee_agent=callee,
            callee_session_id=session.id if session else None,
            callee_turn_id=turn.id,
            workflow_id=workflow.id if workflow else None,
            status="in_progress",
            keeps_content=keep,
            input=calls.as_kept(sent, keep=keep),
            started_at=now,
            due_at=now + settings.start_timeout + settings.call_timeout,
            expires_at=None if anchored else now + settings.session_retention_days * DAY,
        )
        calls.add(db, record)
        turn.origin = _agreed(each.source for each in calling.turns)


@asynccontextmanager
async def _until_ended(calling: Calling, seconds: float) -> AsyncIterator[None]:
    """Cancels the block once no turn is left that could be waiting for it."""
    live = calling.live
    waiting = {turn for turn in calling.turns if turn.call_id in live.open_turns}

    def ended(turn: Turn) -> None:
        waiting.discard(turn)
        if not waiting and not scope.expired():
            scope.reschedule(0)

    try:
        async with asyncio.timeout(seconds if waiting else 0) as scope:
            for turn in waiting:
                live.on_settling.setdefault(turn.call_id, set()).add(ended)
            try:
                yield
            finally:
                for turn in calling.turns:
                    live.on_settling.get(turn.call_id, set()).discard(ended)
    except TimeoutError:
        if waiting:
            raise BadGateway(f"The call did not finish within {seconds:g} seconds.", code="turn_timeout") from None
        raise Conflict("The calling turn has ended, so its call was cancelled.", code="no_running_turn") from None


def _workflow_to_carry(db: Connection, calling: Calling) -> workflows.Workflow | None:
    party = Party(calling.subject, calling.live.session, calling.turns)
    return workflows.reach(db, party, calling.workflow_id) if calling.workflow_id else workflows.current(db, party)


def _require_own_call(db: Connection, calling: Calling, response_id: str, callee: str | None = None) -> None:
    made = calls.answered_by(db, response_id)
    asking = (calling.subject.id, calling.live.session.key)
    if not made or (made.subject_id, made.caller_session_key) != asking or callee not in (None, made.callee_agent):
        raise responses.missing(response_id)


def _agreed(candidates: Iterable[T]) -> T | None:
    distinct = set(candidates)
    return distinct.pop() if len(distinct) == 1 else None
